//! JSON for the `jms` command and for servers. A message that is written can be read back, with every
//! type kept.

mod describe;
mod draft;
mod node;
mod read;
mod value;
mod write;

pub use describe::{describe_connection, describe_schedule, describe_stats, next_times};
pub use draft::{Draft, GivenHeaders};
pub use read::{read_message, read_selector_case};
pub use value::{parse as read_value, priority as read_priority};
pub use write::{write_briefly, write_map, write_message, write_stream};
