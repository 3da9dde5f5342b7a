//! The daemon's side, on a manual clock. `cargo xtask cluster-test` has the real Nomad.

mod permits;
mod placing;
mod reports;
mod rig;
mod silence;
