//! Storing and forwarding between two providers.
