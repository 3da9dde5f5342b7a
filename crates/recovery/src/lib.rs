//! The one verdict function, and restart recovery.
