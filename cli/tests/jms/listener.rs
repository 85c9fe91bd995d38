//! `jms serve --amqp`.

#[allow(dead_code, reason = "the listener's own tests use the rest")]
#[path = "../../../provider-amqp/tests/listener/client.rs"]
mod client;

use std::collections::HashSet;
use std::net::SocketAddr;

use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::Accepted;
use fe2o3_amqp_types::performatives::{Disposition, Performative};
use serde_amqp::Value;

use self::client::{Client, section, text};
use crate::support::{Running, Shell};

fn serve(shell: &Shell) -> (Running, SocketAddr) {
    let mut server = shell.start("serve --amqp 127.0.0.1:0");
    server.await_mention("ready");
    let address = server.read_lines(1).trim().strip_prefix("amqp://").unwrap().parse().unwrap();
    (server, address)
}

#[test]
fn a_killed_server_loses_nothing_that_it_confirmed_and_flags_every_repeat() {
    let (shell, mut confirmed, mut seen) = (Shell::new(), HashSet::new(), HashSet::new());
    let mut see = |got: &client::Got| {
        assert!(
            seen.insert(got.text()) || got.failures() > 0,
            "{} came again unflagged",
            got.text()
        );
    };
    for round in 0..6_u32 {
        let (server, address) = serve(&shell);
        let (mut producer, mut consumer) = (Client::connect(address), Client::connect(address));
        let (out, receiver) = (producer.sender("q"), consumer.receiver("q"));
        (0..400).for_each(|number| {
            producer.transfer(out, &text(&format!("{round}.{number}")), false, None)
        });
        let mut count = 0;
        while count < 100 {
            let told = producer.wait_for(|one| {
                if let Performative::Disposition(told) = one { Some(told) } else { None }
            });
            assert!(told.state.unwrap().is_accepted());
            let numbers = told.first..=told.last.unwrap_or(told.first);
            count += numbers.clone().count();
            confirmed.extend(numbers.map(|number| format!("{round}.{number}")));
        }
        // Some are acknowledged, with no wait for that to be safe, and the others are held.
        for (number, got) in consumer.drain(receiver, 60).iter().enumerate() {
            see(got);
            if number < 30 {
                let state = Some(Accepted {}.into());
                consumer.say(&Disposition {
                    role: Role::Receiver,
                    first: got.id,
                    last: None,
                    settled: true,
                    state,
                    batchable: false,
                });
            }
        }
        drop(server);
    }
    let (_server, address) = serve(&shell);
    let mut consumer = Client::connect(address);
    let receiver = consumer.receiver("q");
    loop {
        let rest = consumer.drain(receiver, 10_000);
        rest.iter().for_each(&mut see);
        let Some(last) = rest.last() else { break };
        let state = Some(Accepted {}.into());
        consumer.say(&Disposition {
            role: Role::Receiver,
            first: 0,
            last: Some(last.id),
            settled: true,
            state,
            batchable: false,
        });
    }
    assert_eq!(confirmed.difference(&seen).count(), 0);
}

#[test]
fn a_bare_message_outlasts_a_dump_a_move_the_bridge_and_soap() {
    let shell = Shell::new();
    let (_server, address) = serve(&shell);
    let (_soap, soap) = crate::serve::serve(&shell, "");
    let nested = Value::List(vec![Value::Ubyte(1), Value::Double(0.1.into())]);
    let properties = [
        ("my-key".into(), nested),
        ("odd name".into(), Value::Uint(7)),
        ("f".into(), Value::Float(0.1.into())),
    ];
    let bare = [
        section(0x73, &vec![Value::Ulong(7), Value::Null, "q".into()]),
        section(0x74, &Value::Map(properties.into_iter().collect())),
        b"\0Sw\xb1\0\0\0\x02hi".to_vec(),
    ]
    .concat();
    let annotations = section(
        0x72,
        &Value::Map([(Value::Symbol("x-trace".into()), "abc123".into())].into_iter().collect()),
    );
    let mut client = Client::connect(address);
    let out = client.sender("q");
    client.send(out, &[&section(0x70, &vec![Value::Bool(true)])[..], &annotations, &bare].concat());

    let dump = shell.run("browse q --jsonl").ok();
    assert!(
        dump.contains(r#""odd name""#) && !dump.contains("List") && !dump.contains("my_key"),
        "{dump}"
    );
    shell.feed("--url file:other send restored --jsonl", dump).ok();
    shell.run("--url file:other move restored moved").ok();
    shell.run(&format!("--url file:other bridge moved bridged --to soap://{soap} --idle 0s")).ok();
    let receiver = client.receiver("bridged");
    let got = client.drain(receiver, 1).remove(0);
    assert!(got.payload.ends_with(&bare) && got.has("abc123"), "{got:?}");
}
