//! Input, read and parsed on a thread of its own and a bounded way ahead of the command.

mod lines;

use std::fmt::{self, Display};
use std::io::{self, BufReader};
use std::{iter, thread, vec};

use tokio::sync::mpsc;

pub(crate) use self::lines::Lines;
use crate::failure::{Failure, Result};

/// Where in the input something is, counting from 1.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Line(u64),
    Argument(u64),
    File,
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Argument(number) => write!(f, "text {number}"),
            Self::File => f.write_str("--file"),
        }
    }
}

/// Something that was read, or why it could not be.
pub(crate) type Item<T> = (Place, Result<T>);

pub(crate) struct Input<T> {
    batches: mpsc::Receiver<Vec<Item<T>>>,
    batch: vec::IntoIter<Item<T>>,
}

impl<T: Send + 'static> Input<T> {
    /// Takes batches from an iterator that may block. The thread is never joined, since nothing
    /// can end its wait for a pipe.
    pub(crate) fn spawn(
        source: impl Iterator<Item = Vec<Item<T>>> + Send + 'static,
    ) -> Result<Self> {
        let (sender, batches) = mpsc::channel(2);
        let read = move || source.map(|batch| sender.blocking_send(batch)).all(|sent| sent.is_ok());
        thread::Builder::new().name("jms-input".into()).spawn(read).map_err(|error| {
            Failure::failed(format!("cannot start a thread to read the input: {error}"))
        })?;
        Ok(Self { batches, batch: Vec::new().into_iter() })
    }

    /// Each line of standard input, as `parse` reads it. It gives `None` for one to skip.
    pub(crate) fn lines(
        longest_bytes: usize,
        parse: impl Fn(String) -> Option<Result<T>> + Send + 'static,
    ) -> Result<Self> {
        let mut lines = None;
        Self::spawn(iter::from_fn(move || {
            let lines =
                lines.get_or_insert_with(|| Lines::new(BufReader::new(io::stdin()), longest_bytes));
            let parsed = lines.next_batch()?.into_iter().filter_map(|(place, line)| {
                Some((place, line.map_or_else(|failure| Some(Err(failure)), &parse)?))
            });
            Some(parsed.collect())
        }))
    }

    /// Each line of standard input that is not blank, as `parse` reads it. A line has room for a
    /// message of `max_message_bytes`, however much of it has to be escaped.
    pub(crate) fn json_lines(
        max_message_bytes: usize,
        parse: impl Fn(&str) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        const LONGEST_ESCAPE: usize = r"\u0000".len();
        const HEADER_BYTES: usize = 64 << 10;
        let longest = max_message_bytes.saturating_mul(LONGEST_ESCAPE).saturating_add(HEADER_BYTES);
        Self::lines(longest, move |line| {
            // Joining files leaves their byte-order marks at the starts of lines.
            let line = line.trim_start_matches('\u{feff}');
            (!line.trim().is_empty()).then(|| parse(line))
        })
    }

    /// Whether [`next`](Self::next) would give something that is good, without a wait.
    pub(crate) fn is_at_hand(&mut self) -> bool {
        while self.batch.len() == 0
            && let Ok(batch) = self.batches.try_recv()
        {
            self.batch = batch.into_iter();
        }
        self.batch.as_slice().first().is_some_and(|(_, item)| item.is_ok())
    }

    /// The next item, or `None` at the end. It is cancel safe.
    pub(crate) async fn next(&mut self) -> Result<Option<(Place, T)>> {
        loop {
            if let Some((place, item)) = self.batch.next() {
                return item.map(|item| Some((place, item))).map_err(|failure| failure.at(place));
            }
            let Some(batch) = self.batches.recv().await else { return Ok(None) };
            self.batch = batch.into_iter();
        }
    }
}
