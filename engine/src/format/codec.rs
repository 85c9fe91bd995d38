//! The one place that knows bincode. Lists are written item by item, so no length in a record
//! decides the size of an allocation.

use std::fmt::Display;

use bincode::config::{Config, standard};
use bincode::enc::write::Writer;
use bincode::error::EncodeError;
use bincode::{BorrowDecode, Encode};
use jms_core::{Error, ErrorKind, Result};

/// No batch, and so no record, is larger.
const LIMIT_BYTES: usize = 1 << 30;

fn config() -> impl Config {
    standard().with_limit::<LIMIT_BYTES>()
}

/// Unlike bincode's adapter for `io::Write`, this compiles to plain stores.
struct Appender<'a>(&'a mut Vec<u8>);

impl Writer for Appender<'_> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

#[inline]
pub(super) fn put(out: &mut Vec<u8>, value: impl Encode) {
    // Only a writer can fail for the types here, and a vector does not.
    let written = bincode::encode_into_writer(value, Appender(out), config());
    debug_assert!(written.is_ok());
}

pub(super) fn put_list<T: Encode>(out: &mut Vec<u8>, items: impl ExactSizeIterator<Item = T>) {
    put(out, items.len() as u64);
    items.for_each(|item| put(out, item));
}

pub(super) fn malformed(cause: impl Display) -> Error {
    Error::new(ErrorKind::StoreDamaged, format!("a record cannot be understood: {cause}"))
}

pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(super) fn get<T: BorrowDecode<'a, ()>>(&mut self) -> Result<T> {
        let (value, used) =
            bincode::borrow_decode_from_slice(self.0, config()).map_err(malformed)?;
        self.0 = &self.0[used..];
        Ok(value)
    }

    #[inline]
    pub(super) fn get_list<T: BorrowDecode<'a, ()>>(
        &mut self,
        mut each: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        (0..self.get::<u64>()?).try_for_each(|_| each(self.get()?).map_err(malformed))
    }

    pub(super) fn finish(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(malformed("bytes are left over")) }
    }
}
