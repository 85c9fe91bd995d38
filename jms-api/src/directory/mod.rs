//! Factories and destinations, named in a file.
