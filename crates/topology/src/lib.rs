//! The shape of a task tree.
