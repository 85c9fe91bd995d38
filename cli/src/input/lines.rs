//! Splitting text into lines, in bounded memory and without waiting for more than a line needs.

use std::io::{self, Read};

use super::{Item, Place};
use crate::failure::{Failure, Result};

const READ_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    /// With the function that joins two bytes in its order.
    Utf16(fn([u8; 2]) -> u16),
}

const MARKS: [(&[u8], Encoding); 3] = [
    (b"\xEF\xBB\xBF", Encoding::Utf8),
    (b"\xFF\xFE", Encoding::Utf16(u16::from_le_bytes)),
    (b"\xFE\xFF", Encoding::Utf16(u16::from_be_bytes)),
];

impl Encoding {
    fn unit_bytes(self) -> usize {
        match self {
            Self::Utf8 => 1,
            Self::Utf16(_) => 2,
        }
    }

    fn find_newline(self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::Utf8 => bytes.iter().position(|byte| *byte == b'\n'),
            Self::Utf16(join) => {
                let mut units = bytes.as_chunks().0.iter();
                units.position(|unit| join(*unit) == u16::from(b'\n')).map(|at| at * 2)
            }
        }
    }

    fn decode(self, bytes: &[u8]) -> Result<String> {
        match self {
            Self::Utf8 => str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
                Failure::bad_input(format!(
                    "byte {} is not UTF-8; convert the input, for example with `iconv -f \
                     WINDOWS-1252 -t UTF-8`",
                    error.valid_up_to() + 1
                ))
            }),
            Self::Utf16(join) => {
                let (units, odd_byte) = bytes.as_chunks();
                let text = char::decode_utf16(units.iter().copied().map(join));
                let text = text.collect::<Result<_, _>>().ok().filter(|_| odd_byte.is_empty());
                text.ok_or_else(|| {
                    Failure::bad_input(
                        "the input's mark says UTF-16, but this has half a character; save the \
                         input again as UTF-8",
                    )
                })
            }
        }
    }
}

pub(super) struct Lines<R> {
    source: R,
    longest_bytes: usize,
    /// Unknown until enough has come to tell a byte-order mark.
    encoding: Option<Encoding>,
    /// What has been read of the next line, which has no newline in its first `searched` bytes.
    pending: Vec<u8>,
    searched: usize,
    lines_read: u64,
    has_ended: bool,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(source: R, longest_bytes: usize) -> Self {
        let (pending, searched, lines_read, has_ended) = Default::default();
        Self { source, longest_bytes, encoding: None, pending, searched, lines_read, has_ended }
    }

    /// Reads once, and gives the lines that this completes. A failure is the last item of all.
    pub(super) fn next_batch(&mut self) -> Option<Vec<Item<String>>> {
        if self.has_ended {
            return None;
        }
        let mut batch = Vec::new();
        if let Err(failure) = self.read().and_then(|()| self.split(&mut batch)) {
            self.has_ended = true;
            batch.push((Place::Line(self.lines_read + 1), Err(failure)));
        }
        Some(batch)
    }

    fn read(&mut self) -> Result<()> {
        let mut chunk = [0; READ_BYTES];
        match self.source.read(&mut chunk) {
            Ok(0) => self.has_ended = true,
            Ok(count) => self.pending.extend_from_slice(&chunk[..count]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => {
                return Err(Failure::bad_input(format!("cannot read standard input: {error}")));
            }
        }
        Ok(())
    }

    fn detect_encoding(&mut self) -> Option<Encoding> {
        if let Some((mark, encoding)) = MARKS.iter().find(|one| self.pending.starts_with(one.0)) {
            self.pending.drain(..mark.len());
            return Some(*encoding);
        }
        let may_be_a_mark = MARKS.iter().any(|(mark, _)| mark.starts_with(&self.pending));
        (self.has_ended || !may_be_a_mark).then_some(Encoding::Utf8)
    }

    fn split(&mut self, batch: &mut Vec<Item<String>>) -> Result<()> {
        self.encoding = self.encoding.or_else(|| self.detect_encoding());
        let Some(encoding) = self.encoding else { return Ok(()) };
        let unit = encoding.unit_bytes();
        let mut start = 0;
        while let Some(offset) = encoding.find_newline(&self.pending[self.searched..]) {
            let end = self.searched + offset;
            batch.push(self.accept(encoding.decode(&self.pending[start..end])?, true)?);
            start = end + unit;
            self.searched = start;
        }
        self.pending.drain(..start);
        let units = self.pending.len() / unit;
        self.searched = units * unit;
        // One more, for a carriage return whose newline has yet to come.
        if units > self.longest_bytes.saturating_add(1) {
            return Err(self.too_long());
        }
        if self.has_ended && !self.pending.is_empty() {
            batch.push(self.accept(encoding.decode(&self.pending)?, false)?);
        }
        Ok(())
    }

    fn accept(&mut self, mut line: String, has_newline: bool) -> Result<Item<String>> {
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
        let mut lines = Lines::new(source, longest);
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
