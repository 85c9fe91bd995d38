//! Where the socket is, who may open it, and what may be said on it.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::thread;

use jms_api::{ErrorKind, file_url};
use tempfile::TempDir;

use super::process::Process;
use super::{assert_mentions, connect, drain, send};

const NOBODY: u32 = 65_534;

/// A frame of MessagePack. It has a field that this release does not know.
fn introduction(oldest_version: u8, newest_version: u8) -> Vec<u8> {
    let fields: [&[u8]; 5] = [
        b"\x85\xaeoldest_version",
        &[oldest_version],
        b"\xaenewest_version",
        &[newest_version],
        b"\xa7release\xa59.9.9\xa7process\x2a\xa5novel\xc3",
    ];
    let body = fields.concat();
    [&u32::try_from(body.len()).unwrap().to_le_bytes()[..], &body].concat()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_long_path_a_relative_one_and_a_link_all_meet() {
    let parent = TempDir::new().unwrap();
    let deep = parent.path().join("d".repeat(200));
    let owner = connect(&file_url(deep.join("store"))).await;
    symlink(deep.join("store"), parent.path().join("link")).unwrap();
    for (url, directory) in [("file:store", &*deep), ("file:./link", parent.path())] {
        let mut client = Process::start(Process::command(url).current_dir(directory)).unwrap();
        assert_eq!(client.report(), "open");
        assert_eq!(client.ask(&format!("send q {url}")), "sent");
    }
    assert_eq!(drain(&*owner).await, ["file:store", "file:./link"]);
}

#[tokio::test]
async fn an_owner_that_can_make_no_socket_works_alone() {
    let directory = TempDir::new().unwrap();
    fs::create_dir(directory.path().join(".socket")).unwrap();
    let mut owner = Process::open(&file_url(&directory));
    assert_eq!(owner.ask("send q a"), "sent");
    let error = jms_api::connect(&file_url(&directory)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StoreLocked);
    assert_mentions(&error, &[&owner.to_string(), "could not make a socket"]);
    owner.close();
    assert_eq!(drain(&*connect(&file_url(&directory)).await).await, ["a"]);
    assert!(!directory.path().join(".socket.new").exists());
}

#[tokio::test]
async fn the_socket_is_for_its_user_alone() {
    let directory = TempDir::new().unwrap();
    let (url, socket) = (file_url(&directory), directory.path().join(".socket"));
    let _owner = connect(&url).await;
    let metadata = fs::metadata(&socket).unwrap();
    assert_eq!(metadata.mode() & 0o777, 0o600);

    // Only root can start a process of another user.
    if metadata.uid() != 0 {
        return;
    }
    fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(directory.path().join("store"), Permissions::from_mode(0o644)).unwrap();
    for (mode, whose) in [(0o600, "another user"), (0o666, "user 0")] {
        fs::set_permissions(&socket, Permissions::from_mode(mode)).unwrap();
        let mut stranger = match Process::start(Process::command(&url).uid(NOBODY)) {
            Ok(stranger) => stranger,
            // The tests are built where that user cannot look.
            Err(error) => return assert_eq!(error.kind(), std::io::ErrorKind::PermissionDenied),
        };
        let refusal = stranger.report();
        assert!(refusal.starts_with("Security") && refusal.contains(whose), "{refusal}");
    }

    // No mode keeps root out, so the owner must.
    let theirs = TempDir::new().unwrap();
    chown(&theirs, Some(NOBODY), None).unwrap();
    let mut owner = Process::start(Process::command(&file_url(&theirs)).uid(NOBODY)).unwrap();
    assert_eq!(owner.report(), "open");
    let mut stream = UnixStream::connect(theirs.path().join(".socket")).unwrap();
    let answered = stream.write_all(&introduction(2, 2)).and_then(|()| stream.read_exact(&mut [0]));
    assert!(answered.is_err());
}

#[tokio::test]
async fn an_owner_of_another_release_is_named() {
    let directory = TempDir::new().unwrap();
    let lock = File::create(directory.path().join("lock")).unwrap();
    lock.lock().unwrap();
    let listener = UnixListener::bind(directory.path().join(".socket")).unwrap();
    let owner = thread::spawn(move || {
        for answer in [introduction(7, 8), b"HTTP/1.1 400".to_vec()] {
            let (mut client, _) = listener.accept().unwrap();
            client.write_all(&answer).unwrap();
            let _ = client.read_to_end(&mut Vec::new());
        }
    });
    let named = ["process 42", "release 9.9.9, with wire version 7 to 8", "wire version 2;"];
    for words in [&named[..], &["cannot be understood"]] {
        let error = jms_api::connect(&file_url(&directory)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_mentions(&error, words);
    }
    owner.join().unwrap();
}

#[tokio::test]
async fn an_owner_hangs_up_on_what_it_cannot_read_and_goes_on() {
    let directory = TempDir::new().unwrap();
    let mut owner = Process::open(&file_url(&directory));
    let not_needs = [introduction(1, 2), b"\x01\0\0\0\xc1".to_vec()].concat();
    let too_long = u32::MAX.to_le_bytes().to_vec();
    for (said, is_answered) in [(introduction(7, 8), true), (not_needs, true), (too_long, false)] {
        let mut stream = UnixStream::connect(directory.path().join(".socket")).unwrap();
        stream.write_all(&said).unwrap();
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).unwrap();
        assert_eq!(String::from_utf8_lossy(&answer).contains("newest_version"), is_answered);
    }
    send(&*connect(&file_url(&directory)).await, "a").await;
    assert_eq!(owner.ask("hold"), "a");
}
