//! One program on each provider. `.ci/features.sh` also builds it with each feature alone.

use crate::support::{Shell, soap_server};

#[test]
fn it_runs_on_every_provider() {
    let (shell, (_server, soap)) = (Shell::new(env!("CARGO_BIN_EXE_anywhere")), soap_server());
    let (a, b, port) = (fastrand::u8(..), fastrand::u8(..), fastrand::u16(20_000..21_000));
    let multicast = format!("multicast://239.251.{a}.{b}:{port}?dir=peer&interface=127.0.0.1");
    for (url, provider) in
        [("mem://", "mem"), ("file:store", "mem"), (&multicast, "multicast"), (&soap, "SOAP")]
    {
        let printed = shell.start(&[url]).succeeds();
        assert!(printed.starts_with("hello through ") && printed.contains(provider), "{printed}");
    }
}

#[test]
fn it_names_what_is_wrong_with_its_argument() {
    let shell = Shell::new(env!("CARGO_BIN_EXE_anywhere"));
    shell.start(&[]).fails("Usage: anywhere URL");
    shell.start(&["pigeon://loft"]).fails("pigeon");
}
