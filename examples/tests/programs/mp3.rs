//! The MP3 server and its clients.

use crate::support::{Shell, soap_server};

const ROCK: &str = "Rock 'n' Roll";

fn announce_on(url: &str) {
    let shell = Shell::new(env!("CARGO_BIN_EXE_mp3"));
    let client = |more: &[&str]| shell.start(&[&["--url", url, "client"], more].concat());
    let mut server = shell.start(&["--url", url, "server"]).when_ready();
    let (mut jazz, mut rock) = (client(&["Jazz"]).when_ready(), client(&[ROCK]).when_ready());
    client(&["Jazz", "--durable", "car"]).when_ready().stop();

    server.type_line("a Trio - Blue - Jazz\np Jazz");
    server.type_line(&format!("a AC-DC - Loud - Live - {ROCK}\np {ROCK}"));
    server.type_line("a Quartet - Green - Jazz\np Jazz");
    jazz.stdout.after("Green");
    rock.stdout.after("Loud");
    let both_lists = "Trio - Blue\n\nTrio - Blue\nQuartet - Green\n\n";
    assert_eq!(jazz.stop(), both_lists);
    assert_eq!(rock.stop(), "AC-DC - Loud - Live\n\n");

    let mut durable = client(&["Jazz", "--durable", "car"]);
    durable.stdout.after("Green");
    assert_eq!(durable.stop(), both_lists);

    // Neither a new client nor the durable one gets those again.
    let late = [client(&["Jazz"]).when_ready(), client(&["Jazz", "--durable", "car"]).when_ready()];
    server.type_line("a Solo - Red - Jazz\np Jazz");
    for mut client in late {
        client.stdout.after("Red");
        assert_eq!(client.stop(), "Trio - Blue\nQuartet - Green\nSolo - Red\n\n");
    }
    server.type_line("q");
    server.succeeds();
}

#[test]
fn clients_get_the_lists_of_their_genre_through_a_directory() {
    announce_on("file:store");
}

#[test]
fn a_client_gets_the_last_list_of_a_server_that_owns_the_directory_and_quits() {
    let shell = Shell::new(env!("CARGO_BIN_EXE_mp3"));
    let mut server = shell.start(&["server"]).when_ready();
    let mut client = shell.start(&["client", "Jazz", "--durable", "car"]).when_ready();
    server.type_line("a Trio - Blue - Jazz\np Jazz\nq");
    server.succeeds();
    client.stdout.after("Trio - Blue");

    let mut server = shell.start(&["server"]).when_ready();
    server.type_line("a Solo - Red - Jazz\np Jazz\nq");
    client.stdout.after("Solo - Red");
    server.succeeds();
    client.stop();
}

#[test]
fn clients_get_the_lists_of_their_genre_through_a_server() {
    let (_server, url) = soap_server();
    announce_on(&url);
}

#[test]
fn the_server_explains_a_bad_command_and_goes_on() {
    let shell = Shell::new(env!("CARGO_BIN_EXE_mp3"));
    let mut server = shell.start(&["server"]).when_ready();
    for line in ["a Trio - Jazz", "a Trio -  - Jazz", "p", "q now", "x"] {
        server.type_line(line);
        server.stderr.after(&format!("cannot read {line:?}: `a Artist"));
    }
    server.type_line("p Jazz\na Trio - Blue - Jazz\r\np Jazz");
    server.stderr.after("there are no songs of \"Jazz\"");
    server.stderr.after("published 1 of Jazz");
    server.end_input();
    server.succeeds();
    shell.start(&["server"]).when_ready().stop();
}
