//! A pool of handlers for a destination's messages.
