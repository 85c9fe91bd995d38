//! Standard input, in a form that suits `select!`.

use std::io;

use tokio::sync::mpsc;

/// The lines of standard input. A read on Tokio's own `stdin` would hold up the program's exit.
pub fn input_lines() -> mpsc::Receiver<io::Result<String>> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || io::stdin().lines().try_for_each(|line| sender.blocking_send(line)));
    receiver
}
