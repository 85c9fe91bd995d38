//! Splitting text into lines, in bounded memory and without waiting for more than a line needs.

use std::io::{self, BufRead, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use super::{Item, Place};
use crate::failure::{Failure, Result};

const READ_BYTES: usize = 32 << 10;

pub(crate) struct Lines<R> {
    source: DecodeReaderBytes<R, Vec<u8>>,
    /// The decoder puts U+FFFD for what is not UTF-16, and that must not be sent as text.
    is_transcoded: bool,
    longest_bytes: usize,
    /// What has been read of the next line.
    pending: Vec<u8>,
    lines_read: u64,
    has_ended: bool,
}

impl<R: BufRead> Lines<R> {
    /// Waits for the start of the input.
    pub(crate) fn new(mut source: R, longest_bytes: usize) -> Self {
        let mark = source.fill_buf().ok().and_then(Encoding::for_bom);
        let is_transcoded = mark.is_some_and(|(encoding, _)| encoding != UTF_8);
        let source =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let (pending, lines_read, has_ended) = Default::default();
        Self { source, is_transcoded, longest_bytes, pending, lines_read, has_ended }
    }

    /// Reads once, and gives the lines that this completes. A failure is the last item of all.
    pub(crate) fn next_batch(&mut self) -> Option<Vec<Item<String>>> {
        if self.has_ended {
            return None;
        }
        let mut batch = Vec::new();
        if let Err(failure) = self.read_into(&mut batch) {
            self.has_ended = true;
            batch.push((Place::Line(self.lines_read + 1), Err(failure)));
        }
        Some(batch)
    }

    fn read_into(&mut self, batch: &mut Vec<Item<String>>) -> Result<()> {
        let mut chunk = [0; READ_BYTES];
        let count = match self.source.read(&mut chunk) {
            Ok(count) => count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            Err(error) => {
                return Err(Failure::bad_input(format!("cannot read standard input: {error}")));
            }
        };
        for part in chunk[..count].split_inclusive(|byte| *byte == b'\n') {
            self.pending.extend_from_slice(part);
            if self.pending.pop_if(|last| *last == b'\n').is_some() {
                batch.push(self.accept(true)?);
            }
        }
        // One more, for a carriage return whose newline has yet to come.
        if self.pending.len() > self.longest_bytes.saturating_add(1) {
            return Err(self.too_long());
        }
        self.has_ended = count == 0;
        if self.has_ended && !self.pending.is_empty() {
            batch.push(self.accept(false)?);
        }
        Ok(())
    }

    fn accept(&mut self, has_newline: bool) -> Result<Item<String>> {
        let mut line = String::from_utf8(std::mem::take(&mut self.pending)).map_err(|error| {
            Failure::bad_input(format!(
                "byte {} is not UTF-8; convert the input, for example with `iconv -f WINDOWS-1252 \
                 -t UTF-8`",
                error.utf8_error().valid_up_to() + 1
            ))
        })?;
        if self.is_transcoded && line.contains(char::REPLACEMENT_CHARACTER) {
            return Err(Failure::bad_input(
                "the input's mark says UTF-16, but this has half a character; save the input again \
                 as UTF-8",
            ));
        }
        if line.ends_with('\r') {
            line.pop();
        }
        if line.len() > self.longest_bytes {
            return Err(self.too_long());
        }
        if self.lines_read == 0 {
            check_form(&line, has_newline)?;
        }
        self.lines_read += 1;
        Ok((Place::Line(self.lines_read), Ok(line)))
    }

    fn too_long(&self) -> Failure {
        Failure::bad_input(format!(
            "the line is over the limit of {} bytes; split it, or raise max-message-size in the URL",
            self.longest_bytes
        ))
    }
}

/// Refuses the forms of text that would otherwise pass for UTF-8 and be sent garbled.
fn check_form(first_line: &str, has_newline: bool) -> Result<()> {
    let zeros = first_line.bytes().filter(|byte| *byte == 0).count();
    if zeros > 1 && zeros * 3 > first_line.len() {
        return Err(Failure::bad_input(
            "it is full of zero bytes, like UTF-32, or UTF-16 without a byte-order mark; convert \
             the input to UTF-8",
        ));
    }
    if !has_newline && first_line.contains('\r') {
        return Err(Failure::bad_input(
            "the input has carriage returns and no newline; end its lines with LF or CRLF, for \
             example with `tr '\\r' '\\n'`",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives so many bytes a read, as a pipe may.
    struct Trickle<'a>(&'a [u8], u64);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            (&mut self.0).take(self.1).read(buffer)
        }
    }

    fn all_lines(source: impl Read, longest: usize) -> Result<Vec<String>> {
        let mut lines = Lines::new(io::BufReader::new(source), longest);
        std::iter::from_fn(|| lines.next_batch()).flatten().map(|(_, line)| line).collect()
    }

    #[test]
    fn lines_do_not_depend_on_where_reads_end() {
        // In UTF-16, U+0A0A and U+0100 U+0A05 U+0100 have a newline's bytes in and across units.
        let expected = ["a", "", "\u{a0a}\u{100}\u{a05}\u{100}", "😀\rb", "1234567890"];
        let text = format!("\u{feff}{}", expected.join("\r\n"));
        let utf16 = |split: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(split).collect();
        for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            for step in 1..=7 {
                assert_eq!(all_lines(Trickle(&bytes, step), 10).unwrap(), expected);
            }
        }
    }

    #[test]
    fn a_line_of_just_the_limit_passes_with_either_ending() {
        assert_eq!(all_lines(Trickle(b"abc\r\ndef\n", 1), 3).unwrap(), ["abc", "def"]);
        assert!(all_lines(Trickle(b"abcd\n", 5), 3).is_err());
    }

    #[test]
    fn an_endless_line_is_refused() {
        let failure = all_lines(io::repeat(b'x'), 100_000).unwrap_err();
        assert!(failure.to_string().contains("over the limit of 100000 bytes"));
    }
}
