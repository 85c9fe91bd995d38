//! The manual's commands.
