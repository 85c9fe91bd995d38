//! `--exec`: a shell command for each message, whose success acknowledges it.

use std::collections::HashSet;
use std::io;
use std::process::{ExitStatus, Stdio};

use jms_api::{Delivery, ReceivedMessage, Session};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::arrivals::Arrivals;
use super::{acknowledge, unless_coming_again};
use crate::diagnostics::{self, messages};
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::Form;

const PROPERTY_PREFIX: &str = "JMS_PROPERTY_";
/// Within what Linux allows for one variable.
const LONGEST_VALUE_BYTES: usize = 120 << 10;
/// A shell's codes for a command that it cannot find or run. Every message would fail alike.
const CANNOT_RUN: [i32; 2] = [126, 127];
/// Failed messages that another consumer takes are never seen again, so their list needs a bound.
const MOST_REMEMBERED: usize = 65_536;

pub(super) async fn run_for_all(
    line: &str,
    mut arrivals: Arrivals,
    session: &mut dyn Session,
    form: Form,
    interrupt: &Interrupt,
) -> Result<()> {
    let form = if form == Form::Json { form } else { Form::Raw };
    let (mut waiting, mut dead_letters) = (HashSet::new(), 0);
    while let Some(message) = arrivals.next(1).await?.and_then(|mut one| one.pop()) {
        arrivals.count(1);
        let (id, mut input) = (message.message_id().clone(), Vec::new());
        form.write(&mut input, &message)?;
        waiting.remove(&id);
        let reason = match run(line, &message, &input, form, interrupt).await {
            Ok(status) if status.success() => {
                acknowledge(session).await?;
                continue;
            }
            Ok(status) if status.code().is_some_and(|code| CANNOT_RUN.contains(&code)) => {
                let reason = format!("the shell cannot run the command ({status})");
                fail(message, &reason).await?;
                return Err(Failure::bad_input(reason).at("--exec"));
            }
            Ok(status) => format!("the command failed ({status})"),
            Err(error) if is_about_the_message(&error) => {
                format!("the message does not fit in the command's environment: {error}")
            }
            Err(error) => {
                unless_coming_again(message.release().await)?;
                return Err(Failure::failed(format!("cannot start the shell: {error}")));
            }
        };
        if message.is_last_attempt() {
            dead_letters += 1;
        } else if waiting.len() < MOST_REMEMBERED {
            waiting.insert(id);
        }
        fail(message, &reason).await?;
    }
    let failed = dead_letters + waiting.len() as u64;
    // A signal is how a worker is meant to end, whatever has failed in its time.
    if failed == 0 || interrupt.is_requested() {
        return Ok(());
    }
    Err(Failure::failed(format!(
        "the command failed for {}: {dead_letters} dead-lettered, {} left for a retry",
        messages(failed),
        waiting.len()
    )))
}

async fn fail(message: Delivery, reason: &str) -> Result<()> {
    let (id, attempt) = (message.message_id(), message.delivery_count());
    diagnostics::say(format_args!("warning: {id}, attempt {attempt}: {reason}"));
    unless_coming_again(message.fail(reason).await)
}

fn is_about_the_message(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::ArgumentListTooLong)
}

async fn run(
    line: &str,
    message: &ReceivedMessage,
    input: &[u8],
    form: Form,
    interrupt: &Interrupt,
) -> io::Result<ExitStatus> {
    let mut command = shell(line);
    // This process may itself be the command of another.
    let inherited = std::env::vars_os().map(|(name, _)| name);
    for name in inherited.filter(|name| name.to_string_lossy().starts_with(PROPERTY_PREFIX)) {
        command.env_remove(name);
    }
    let fits = |value: &String| value.len() <= LONGEST_VALUE_BYTES && !value.contains('\0');
    for (name, value) in variables(message) {
        // A JSON line has whatever is left out.
        match value.filter(|value| form != Form::Json || fits(value)) {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let mut child = command.stdin(Stdio::piped()).spawn()?;
    let (id, stdin) = (child.id(), child.stdin.take());
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A command need not read its input.
            _ = stdin.write_all(input).await;
        }
        interrupt.requested().await;
        diagnostics::say("stopping once the command has ended; signal again to kill it");
        std::future::pending().await
    };
    let ended = async {
        tokio::select! {
            biased;
            status = child.wait() => status,
            never = feed => never,
        }
    };
    interrupt.awaiting_command(id, ended).await
}

/// In a process group of its own, so that Ctrl-C at a terminal lets it finish.
#[cfg(unix)]
fn shell(line: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(line).process_group(0);
    shell
}

#[cfg(windows)]
fn shell(line: &str) -> Command {
    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
    let mut shell = Command::new("cmd");
    shell.arg("/C").raw_arg(line).creation_flags(CREATE_NEW_PROCESS_GROUP);
    shell
}

/// A header that the message lacks has no value.
fn variables(message: &ReceivedMessage) -> impl Iterator<Item = (String, Option<String>)> {
    let headers = message.headers();
    let of_headers = [
        ("JMS_MESSAGE_ID", Some(headers.message_id.to_string())),
        ("JMS_DESTINATION", Some(headers.destination.to_string())),
        ("JMS_DELIVERY_MODE", Some(headers.delivery_mode.as_str().to_owned())),
        ("JMS_PRIORITY", Some(headers.priority.level().to_string())),
        ("JMS_TIMESTAMP", Some(headers.timestamp.to_string())),
        ("JMS_EXPIRATION", Some(headers.expiration.to_string())),
        ("JMS_DELIVERY_TIME", Some(headers.delivery_time.to_string())),
        ("JMS_REDELIVERED", Some(message.is_redelivered().to_string())),
        ("JMS_DELIVERY_COUNT", Some(message.delivery_count().to_string())),
        ("JMS_CORRELATION_ID", message.correlation_id().map(str::to_owned)),
        ("JMS_REPLY_TO", message.reply_to().map(ToString::to_string)),
        ("JMS_TYPE", message.message_type().map(str::to_owned)),
    ];
    let of_properties = (message.properties())
        .map(|(name, value)| (format!("{PROPERTY_PREFIX}{name}"), value.read::<String>().ok()));
    of_headers.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(of_properties)
}
