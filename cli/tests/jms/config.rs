//! `--config`, and `jms completions`.

use crate::support::{Outcome, Shell, json_lines};

const SHOP: &str = r#"strict = true
default-factory = "main"

[factories]
main = "file:main"
spare = "file:spare"

[destinations]
orders = { name = "shop.orders", max-messages = 2, send-timeout = "1ms" }
held = "shop.held"
prices = "topic:prices"
"#;

/// With the file in `etc`, away from the working directory.
fn shop() -> Shell {
    let shell = Shell::new();
    std::fs::create_dir(shell.path("etc")).unwrap();
    std::fs::write(shell.path("etc/jms.toml"), SHOP).unwrap();
    shell
}

fn run_with(shell: &Shell, variables: &[(&str, &str)], arguments: &str) -> Outcome {
    let mut command = shell.command(arguments);
    Outcome::of(command.env("JMS_CONFIG", "etc/jms.toml").envs(variables.iter().copied()), b"")
}

#[test]
fn commands_look_their_destinations_up_and_get_their_policies() {
    let shell = shop();
    let run = |arguments| run_with(&shell, &[], arguments);
    shell.run("send orders a b c --config etc/jms.toml").exits(1, &["queue:shop.orders is full"]);
    assert_eq!(shell.run("--config etc/jms.toml browse orders").ok(), "a\nb\n");
    run("move orders held --count 1").ok();
    assert_eq!(run("receive held --idle 0s").ok(), "a\n");
    run("subscribe prices --durable audit").ok();
    run("send prices 3").ok();
    let price = &json_lines(&run("receive prices --durable audit --count 1 --jsonl").ok())[0];
    assert_eq!(price["headers"]["JMSDestination"], "topic:prices");
    assert!(run("check").ok().ends_with("healthy\n"));
    assert_eq!(shell.drain("shop.orders --url file:etc/main"), "b\n");

    for stray in ["send ordres a", "receive ordres", "browse ordres", "move orders ordres"] {
        run(stray).exits(2, &["etc/jms.toml is strict", "look up orders"]);
    }
    assert!(!shell.path("jms-data").exists());
}

#[test]
fn a_flag_picks_the_provider_over_the_environment_and_that_over_the_file() {
    let shell = shop();
    let typed = [("JMS_URL", "file:typed")];
    for (variables, flags, store) in [
        (&[][..], "--factory spare", "etc/spare"),
        (&[("JMS__DEFAULT_FACTORY", "spare")], "", "etc/spare"),
        (&[("JMS__FACTORIES__MAIN__URL", "file:moved")], "", "etc/moved"),
        (&typed, "", "typed"),
        (&typed, "--factory main", "etc/main"),
        (&typed, "--url file:flagged", "flagged"),
    ] {
        run_with(&shell, variables, &format!("send orders a {flags}")).ok();
        assert_eq!(shell.drain(&format!("shop.orders --url file:{store}")), "a\n", "{flags}");
    }
    run_with(&shell, &[("JMS_CONFIG", "")], "send unlisted a").ok();
}

#[test]
fn what_is_wrong_with_the_configuration_is_bad_input() {
    let shell = shop();
    let secret = "[factories.far]\nurl = \"soap://ann:hunter2@127.0.0.1:1";
    let multicast = "[factories.a]\nurl = 'multicast://239.255.77.1:7400'\ndir = 'a'\n";
    for (contents, mentions) in [
        (secret.to_owned(), ["bad.toml, line 2", "not TOML"]),
        (format!("{secret}\"\nreconect-timeout = '1s'"), ["line 3", "mean reconnect-timeout?"]),
        (format!("{secret}\"\n[destinations.q]\nbackoff = '1s'"), ["line 4", "apply-policies"]),
        (format!("{multicast}grup = 'off'"), ["line 4", "mean group?"]),
        (format!("{multicast}group = 'no'"), ["line 4", "on or off"]),
        ("[factories]\na = 'mem://'\nb = 'mem://'".to_owned(), ["a, b", "--factory"]),
    ] {
        std::fs::write(shell.path("bad.toml"), contents).unwrap();
        let outcome = shell.run("send q a --config bad.toml");
        assert!(!outcome.stderr.contains("hunter2"), "{}", outcome.stderr);
        outcome.exits(2, &mentions);
    }
    shell.run("send q a --config absent.toml").exits(2, &["absent.toml", "cannot be read"]);
    shell.run("send q a --factory main").exits(2, &["--config"]);
    run_with(&shell, &[], "send orders a --factory mian").exits(2, &["did you mean main?"]);
    run_with(&shell, &[], "--url mem:// send orders a --factory main").exits(2, &["keep one"]);
    run_with(&shell, &[("JMS__STRIKT", "false")], "send orders a").exits(2, &["JMS__STRIKT"]);
}

#[test]
fn completions_come_for_each_shell_whatever_the_configuration() {
    let shell = Shell::new();
    for name in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = run_with(&shell, &[], &format!("completions {name}")).ok();
        assert!(script.contains("bridge") && script.contains("max-backoff"), "{name}");
    }
    shell.run("completions csh").exits(2, &["bash", "zsh"]);
}
