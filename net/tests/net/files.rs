//! Files of passwords, users and keys.

use std::collections::HashMap;
use std::fs;

use jms_core::Result;
use jms_net::admission::users_in;
use jms_net::credentials::Login;
use jms_net::files::NamedFile;
use jms_net::key;
use tempfile::{NamedTempFile, TempDir};

use crate::as_people_save;

fn file_of(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    file
}

async fn password_in(file: &NamedTempFile) -> Result<String> {
    Login::of(Some("ann"), Some(file.path().into()), None)?.unwrap().password().await
}

#[tokio::test]
async fn a_file_means_the_same_however_it_was_saved() {
    for saved in as_people_save("p é:#ss\nthe second line is a note\n") {
        assert_eq!(password_in(&file_of(saved)).await.unwrap(), "p é:#ss");
    }
    let users = [("ann", "p é:#ss"), ("bob", "b")].map(|(name, word)| (name.into(), word.into()));
    for saved in as_people_save("# staff\nann: p é:#ss\n\nbob:b\n") {
        let file = file_of(saved);
        assert_eq!(
            users_in(&NamedFile::new("users", &file)).unwrap(),
            HashMap::from(users.clone())
        );
    }
    for saved in as_people_save("0123456789\nabcdef\n") {
        assert_eq!(key::read(file_of(saved).path()).unwrap(), b"0123456789\nabcdef");
    }
    let binary = b"\x80\0\r\n any bytes are a key \xFF";
    assert_eq!(key::read(file_of(binary).path()).unwrap(), binary);
}

#[tokio::test]
async fn a_password_file_that_cannot_be_used_is_named_and_not_shown() {
    for (contents, mention) in [
        (&b""[..], "empty"),
        (b" \r\n", "empty"),
        (b"secr\xE9t", "UTF-8"),
        (b"s\0e\0c\0r\0", "UTF-8"),
    ] {
        let file = file_of(contents);
        let error = password_in(&file).await.unwrap_err();
        let shown = format!("{error:?}");
        assert!(shown.contains(mention) && !shown.contains("secr"), "{shown}");
        assert!(error.to_string().contains(file.path().to_str().unwrap()), "{error}");
    }
}

#[test]
fn those_who_start_together_make_one_key_and_another_home_has_another() {
    let (home, other) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (path, barrier) = (home.path().join(".jms/key"), std::sync::Barrier::new(8));
    let keys = std::thread::scope(|scope| {
        let start = || {
            barrier.wait();
            key::read_or_make(&path).unwrap()
        };
        [(); 8].map(|()| scope.spawn(start)).map(|thread| thread.join().unwrap())
    });
    assert!(keys.iter().all(|one| *one == key::read(&path).unwrap()));
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    assert_ne!(key::read_or_make(&other.path().join(".jms/key")).unwrap(), keys[0]);

    let homeless = key::read_or_make(&home.path().join("missing/.jms/key")).unwrap_err();
    assert!(homeless.to_string().contains("key-file=PATH"), "{homeless}");
}

#[cfg(unix)]
#[test]
fn a_users_own_key_is_refused_if_others_can_read_it() {
    use std::os::unix::fs::PermissionsExt;
    let home = TempDir::new().unwrap();
    let path = home.path().join(".jms/key");
    key::read_or_make(&path).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    assert!(key::read_or_make(&path).unwrap_err().to_string().contains("not this user's alone"));
}
