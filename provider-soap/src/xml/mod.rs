//! XML: bounded reading, writing in which text stays text, and elements that stand alone.

mod bounds;
mod element;
mod fragment;
mod name;
mod read;
pub(crate) mod time;
mod write;

pub(crate) use bounds::Bounds;
pub use element::Xml;
pub use name::QName;
pub(crate) use name::{is_name, is_name_char, is_name_start};
pub(crate) use read::{NodeExt, decode, from_base64, parse, trim};
pub(crate) use roxmltree::Node;
pub(crate) use write::{Writer, is_xml_char, is_xml_text};

pub(crate) const SCHEMA: &str = "http://www.w3.org/2001/XMLSchema";
pub(crate) const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";
