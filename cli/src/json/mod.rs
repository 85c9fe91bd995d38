//! A message as a JSON line. What is written can be read back, with every type kept.

mod node;
mod read;
mod write;

pub(crate) use read::{read_message, read_selector_case};
pub(crate) use write::{write_map, write_message, write_stream};

/// Beside `object`, it says that the object is base64 and not JSON.
const CONTENT_TYPE: &str = "contentType";
