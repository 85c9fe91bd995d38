//! Where the messages to send come from.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::iter;
use std::path::{Path, PathBuf};

use clap::Args;
use jms_api::Message;
use jms_api::json;
use jms_api::json::Draft;

use crate::failure::{Failure, Result};
use crate::input::{Input, Place};

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(super) struct Source {
    /// One text message for each argument
    #[arg(value_name = "TEXT", allow_negative_numbers = true)]
    texts: Vec<String>,

    /// One text message for each line of standard input, blank ones included
    #[arg(long)]
    lines: bool,

    /// One message for each JSON line of standard input, as `receive --jsonl` prints them
    #[arg(long)]
    jsonl: bool,

    /// One bytes message with the file's contents; - is standard input
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
}

impl Source {
    /// Whether it is a file or a pipe of any number of messages, and not someone typing.
    pub(super) fn is_bulk(&self) -> bool {
        (self.lines || self.jsonl) && !io::stdin().is_terminal()
    }

    /// The messages that the arguments themselves give.
    pub(super) fn known_count(&self) -> u64 {
        self.texts.len() as u64
    }

    /// `limit` is the size of the largest message, past which nothing is read into memory.
    pub(super) fn open(self, limit: usize) -> Result<Input<Draft>> {
        if self.lines {
            Input::lines(limit, |line| Some(Ok(Message::text(line).into())))
        } else if self.jsonl {
            Input::json_lines(limit, move |line| Ok(json::read_message(line, limit)?))
        } else if let Some(path) = self.file {
            Input::spawn(iter::once_with(move || vec![(Place::File, read_file(&path, limit))]))
        } else {
            let texts = (1..).map(Place::Argument).zip(self.texts);
            Input::spawn(texts.map(|(place, text)| vec![(place, Ok(Message::text(text).into()))]))
        }
    }
}

fn read_file(path: &Path, limit: usize) -> Result<Draft> {
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(limit as u64 + 1).read_to_end(&mut bytes);
    let size = if path == Path::new("-") {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    let path = path.display();
    match size {
        Ok(size) if size <= limit => Ok(Message::bytes(bytes).into()),
        Ok(_) => Err(Failure::bad_input(format!(
            "{path} is over the limit of {limit} bytes; split it, or raise max-message-size in \
             the URL"
        ))),
        Err(error) => Err(Failure::bad_input(format!(
            "cannot read {path}: {error}; name a file that this user can read"
        ))),
    }
}
