//! What processes of two releases say to each other.

mod conversation;
#[cfg(unix)]
mod sharing;
mod soap_link;
