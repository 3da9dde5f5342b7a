//! The HTTP API of a dispatcher.
