//! Tests of container.
