//! The simulator's tests, in one program so that the dispatcher is linked once.

mod arguments;
mod conformance;
mod seeds;
