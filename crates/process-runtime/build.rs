//! Stops a build for any system but Linux with one message, ahead of the compiler's many.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "linux") {
        println!(
            "cargo::error=Dogwatch runs processes only on Linux; `dispatcher` and the crates below it run none"
        );
    }
}
