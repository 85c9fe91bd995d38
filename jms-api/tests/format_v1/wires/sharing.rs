//! The socket by which processes share a store: MessagePack, with fields and variants by name.

use std::fmt::Debug;

use jms_api::backend::remote::{Request, Response};
use jms_api::{Result, file_url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::conversation::{errors, events, exchanges, hello, metadata};
use crate::support::{assert_golden, soon};

/// A line of hexadecimal, for bytes that read back as the same item.
fn line<T: Serialize + DeserializeOwned + Debug>(item: T) -> String {
    let bytes = rmp_serde::to_vec_named(&item).unwrap();
    assert_eq!(format!("{:?}", rmp_serde::from_slice::<T>(&bytes).unwrap()), format!("{item:?}"));
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn every_item_of_a_frame_has_its_golden_bytes() {
    let mut lines = vec![line(Request::Hello(hello())), line(Response::Welcome(Ok(metadata())))];
    for ((command, reply), id) in exchanges().into_iter().zip(1..) {
        lines.extend([line(Request::Call { id, command }), line(Response::Reply { id, reply })]);
    }
    lines.extend(events().into_iter().map(Response::Event).map(line));
    lines.extend(errors().into_iter().map(|error| line(Response::Welcome(Err(error)))));
    assert_golden("sharing.hex", &lines);
}

async fn exchange(socket: &mut UnixStream, said: &Value) -> Value {
    let mut bytes = rmp_serde::to_vec_named(said).unwrap();
    socket.write_u32_le(bytes.len() as u32).await.unwrap();
    socket.write_all(&bytes).await.unwrap();
    bytes.resize(soon(socket.read_u32_le()).await.unwrap() as usize, 0);
    socket.read_exact(&mut bytes).await.unwrap();
    rmp_serde::from_slice(&bytes).unwrap()
}

fn terms() -> Value {
    let seconds = |count: u64| json!({"secs": count, "nanos": 0});
    let policy = |overflow: &str| {
        json!({
            "max_memory_bytes": 1000, "max_stored_bytes": 2000, "max_messages": 3,
            "overflow": overflow, "send_timeout": seconds(4), "dead_letter_queue": "queue:dead",
            "redelivery": {
                "max_deliveries": 5, "backoff": seconds(6), "max_backoff": seconds(7),
                "keep_order": true,
            },
        })
    };
    let rules = json!([["queue:a.>", policy("Disconnect")], ["topic:b", policy("DropOldest")]]);
    json!({
        "rules": {
            "policies": {"rules": rules, "fallback": policy("Block")},
            "max_memory_bytes": 8_000_000, "cache_bytes": 9_000_000, "quota_bytes": 1_000_000_000,
        },
        "sync": "Always",
    })
}

#[tokio::test]
async fn an_owner_serves_a_guest_of_wire_version_1() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let owner = jms_api::connect(&file_url(directory.path())).await?;
    let socket = &mut UnixStream::connect(directory.path().join(".socket")).await.unwrap();

    let own = json!({"oldest_version": 1, "newest_version": 1, "release": "0.1.0", "process": 7});
    let other = exchange(socket, &own).await;
    assert_eq!(other["oldest_version"], 1);
    assert_eq!(other["process"], std::process::id());
    assert!(other["newest_version"].is_u64() && other["release"].is_string(), "{other}");

    // An owner that was given no settings takes the guest's.
    assert_eq!(exchange(socket, &terms()).await, json!({"Ok": terms()}));

    let frame = |number: u64, item: Value| json!({"epoch": 9, "number": number, "items": [item]});
    let hello = json!({"Hello": {"client_id": "a", "key": null, "attempt": 0, "process": "b"}});
    let welcome = exchange(socket, &frame(0, hello)).await;
    assert!(welcome["Frame"]["items"][0]["Welcome"]["Ok"].is_object(), "{welcome}");
    let call = json!({"Call": {"id": 1, "command": {"OpenSession": {"session": 1}}}});
    let reply = json!({"Reply": {"id": 1, "reply": {"Ok": "Done"}}});
    assert_eq!(exchange(socket, &frame(1, call)).await, json!({"Frame": frame(1, reply)}));
    owner.close().await
}
