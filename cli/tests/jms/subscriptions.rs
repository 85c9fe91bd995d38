//! `subscribe`, `receive` and `unsubscribe` mean the same subscription by the same words.

use crate::support::Shell;

#[test]
fn the_three_commands_agree() {
    let (durable, shared) = ("--durable audit", "--durable audit --shared audit");
    for connection in ["", "--client-id me", "--url file:jms-data?client-id=me"] {
        for subscription in [durable, shared] {
            let shell = Shell::new();
            shell.run("send topic:t early").ok();
            shell.run(&format!("{connection} subscribe topic:t {subscription}")).ok();
            shell.run("send topic:t a b").ok();
            shell.run(&format!("subscribe topic:t {subscription} {connection}")).ok();
            let source = format!("topic:t {subscription} {connection}");
            assert_eq!(shell.drain(&format!("{source} --count 1")), "a\n");
            shell.run(&format!("unsubscribe audit {connection}")).ok();
            shell.run(&format!("unsubscribe audit {connection}")).exits(2, &["no durable"]);
            assert_eq!(shell.drain(&source), "");
        }
    }
}

#[test]
fn the_default_client_id_comes_from_the_name() {
    let shell = Shell::new();
    shell.run("subscribe topic:t --durable a").ok();
    shell.run("subscribe topic:t --durable b").ok();
    shell.run("send topic:t x").ok();
    assert_eq!(shell.drain("topic:t --durable a --client-id other"), "");
    assert_eq!(shell.drain("topic:t --durable a --client-id jms-a"), "x\n");
    assert_eq!(shell.drain("topic:t --durable b --url file:jms-data?client-id=jms-b"), "x\n");
}

#[test]
fn a_subscription_collects_by_pattern_and_selector() {
    let shell = Shell::new();
    let source = r#"topic:prices.* --durable gold --selector "metal = 'gold'""#;
    shell.run(&format!("subscribe {source}")).ok();
    shell.run("send topic:prices.eu yes --property metal=gold").ok();
    shell.run("send topic:prices.eu no --property metal=tin").ok();
    shell.run("send topic:news no --property metal=gold").ok();
    assert_eq!(shell.drain(source), "yes\n");
}

#[test]
fn receiving_never_discards_what_a_subscription_holds() {
    let shell = Shell::new();
    shell.run(r#"subscribe topic:t --durable a --selector "n = 1""#).ok();
    shell.run("send topic:t kept --property n:int=1").ok();
    shell.run("receive topic:other --durable a").exits(1, &["exists"]);
    shell.run(r#"receive topic:t --durable a --selector "n = 2""#).exits(1, &["exists"]);
    assert_eq!(shell.drain("topic:t --durable a"), "kept\n");
    shell.run("send topic:t unselected").ok();
    assert_eq!(shell.drain("topic:t --durable a"), "");
}

#[test]
fn other_terms_need_replace_and_lose_nothing_unless_asked() {
    let shell = Shell::new();
    shell.run(r#"subscribe topic:t --durable a --selector "k = 1""#).ok();
    shell.run("send topic:t one two --property k:int=1").ok();
    shell.run("subscribe topic:t --durable a --selector k=1").ok();
    for terms in ["topic:t", "topic:t --selector k=2", "topic:other --selector k=1"] {
        shell.run(&format!("subscribe {terms} --durable a")).exits(1, &["exists", "--replace"]);
    }
    shell.run("subscribe topic:t --durable a --replace").exits(0, &["dead-lettered"]);
    assert_eq!(shell.run("browse DLQ.t").ok(), "one\ntwo\n");
    assert_eq!(shell.drain("topic:t --durable a"), "");
    shell.run("redrive DLQ.t").ok();
    assert_eq!(shell.drain("topic:t --durable a --count 1"), "one\n");

    shell.run("subscribe topic:t --durable a --selector k=2 --replace --discard").ok();
    assert_eq!(shell.run("browse DLQ.t").ok(), "");
    assert_eq!(shell.drain("topic:t --durable a"), "");
}

#[test]
fn plain_and_shared_subscriptions_keep_nothing() {
    let shell = Shell::new();
    for source in ["topic:t", "topic:t --shared pool"] {
        shell.drain(source);
        shell.run("send topic:t x").ok();
        assert_eq!(shell.drain(source), "");
    }
}

#[test]
fn unsubscribe_can_pick_the_shared_one_of_two() {
    let shell = Shell::new();
    shell.run("subscribe topic:t --durable a").ok();
    shell.run("subscribe topic:t --durable a --shared a").ok();
    shell.run("send topic:t x").ok();
    shell.run("unsubscribe a --shared").ok();
    assert_eq!(shell.drain("topic:t --durable a --shared a"), "");
    assert_eq!(shell.drain("topic:t --durable a"), "x\n");
}

#[test]
fn flags_that_contradict_are_refused() {
    let shell = Shell::new();
    shell.run("subscribe prices --durable a").exits(2, &["write topic:prices"]);
    shell.run("receive q --shared a").exits(2, &["write topic:q"]);
    shell.run("receive topic:t --durable a --shared b").exits(2, &["the same name"]);
    shell.run("unsubscribe a --client-id x --url mem://?client-id=y").exits(2, &["only one"]);
}
