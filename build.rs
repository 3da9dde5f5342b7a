//! Links the program at a fixed address.
//!
//! Otherwise each start, of a client or a keeper, would rewrite some 70,000 pointers in 1 MiB of memory that
//! is then its own. The libraries, the stack and the heap are still placed at random. This is set here
//! since `cargo install` reads no `.cargo/config.toml` of ours.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let cfg = |name| env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
    // A static program starts from other object files, which the compiler has chosen already.
    if cfg("OS") == "linux" && cfg("ENV") == "gnu" && !cfg("FEATURE").contains("crt-static") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
