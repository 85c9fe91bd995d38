//! `jms user`, which writes a server's file of users.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::{Args, Subcommand};
use jms_net::admission::set_user;
use jms_net::files::NamedFile;

use crate::failure::{Failure, Result};
use crate::input::Input;
use crate::interrupt::Interrupt;
use crate::output::print;

const LONGEST_PASSWORD_BYTES: usize = 1024;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Add a user, or change a password; it is asked for, or read from standard input
    Add(Arguments),
    /// Remove a user
    Remove(Arguments),
}

#[derive(Args)]
pub(crate) struct Arguments {
    /// The user's name
    name: String,
    /// The file that `jms serve --users` reads
    #[arg(long, value_name = "FILE")]
    users: PathBuf,
}

impl Command {
    pub(super) async fn run(self, interrupt: &Interrupt) -> Result<()> {
        let (Arguments { name, users }, password) = match self {
            Self::Add(arguments) => {
                (arguments, Some(interrupt.or_give_up(read_password()).await??))
            }
            Self::Remove(arguments) => (arguments, None),
        };
        let file = NamedFile::new("users file", users);
        let done = match (set_user(&file, &name, password.as_deref())?, password) {
            (false, Some(_)) => "added the user",
            (true, Some(_)) => "changed the password of",
            (true, None) => "removed the user",
            (false, None) => return Err(Failure::failed(format!("{file} has no user {name:?}"))),
        };
        print(
            format!("{done} {name:?}; send a running server SIGHUP to have it see that"),
            interrupt,
        )
        .await
    }
}

/// Blanks around it do not count, as in a client's `password-file`.
async fn read_password() -> Result<String> {
    let line = if io::stdin().is_terminal() {
        tokio::task::spawn_blocking(ask_twice).await.map_err(Failure::failed)??
    } else {
        let first = Input::lines(LONGEST_PASSWORD_BYTES, |line| Some(Ok(line)))?.next().await?;
        first.map(|(_, line)| line).unwrap_or_default()
    };
    match line.trim() {
        "" => Err(Failure::bad_input("the password is empty; give one on standard input")),
        password => Ok(password.to_owned()),
    }
}

fn ask_twice() -> Result<String> {
    let ask = |prompt| rpassword::prompt_password(prompt).map_err(Failure::failed);
    let (first, second) = (ask("password: ")?, ask("again: ")?);
    (first == second)
        .then_some(first)
        .ok_or_else(|| Failure::bad_input("the two passwords differ; try again"))
}
