//! The storage engine: ordered tables of bytes in one file, which holds a journal of recent commits
//! and a redb database with all the rest.
//!
//! Nothing above this module knows about either, and nothing in it knows what a row means. Its
//! user describes the tables with a [`Schema`](volume::Schema).

mod backend;
mod base;
mod block;
mod checkpoint;
mod checksum;
pub(crate) mod file;
pub(crate) mod freeze;
mod journal;
pub(crate) mod key;
pub(crate) mod keyring;
pub(crate) mod medium;
pub(crate) mod overlay;
pub(crate) mod rewrite;
pub(crate) mod scavenge;
mod sorted;
pub(crate) mod table;
pub(crate) mod verify;
pub(crate) mod volume;
pub(crate) mod writable;
