//! These look into a compiled workflow, whose parts are private.

mod files;
mod format;
mod templates;
