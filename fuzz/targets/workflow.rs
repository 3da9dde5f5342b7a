//! A workflow file compiles, or is refused with problems that can be shown.
#![no_main]

use topology::definition::{Bundle, Names};

libfuzzer_sys::fuzz_target!(|source: &str| {
    if let Err(problems) = Bundle::from_source("main.yaml", source).compile(&Names::new()) {
        assert!(!problems.to_string().is_empty());
    }
});
