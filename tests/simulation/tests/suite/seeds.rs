//! The quick set of seeds. `cargo xtask sim` runs any number.

use simulation::{Coverage, replay, simulate};

const QUICK_SEEDS: u64 = 300;

#[test]
fn the_quick_seeds_keep_every_promise_and_reach_every_fault_and_verdict() {
    let mut coverage = Coverage::default();
    for seed in 0..QUICK_SEEDS {
        let outcome = simulate(seed).unwrap();
        if let Some(breach) = outcome.breach {
            panic!("{}seed {seed} breaks {breach}", replay(seed).unwrap().trace);
        }
        coverage.add(&outcome.coverage);
    }
    assert_eq!(coverage.missed(), [""; 0]);
}

#[test]
fn a_seed_replays_exactly_and_no_other_seed_is_like_it() {
    let mut previous = String::new();
    for seed in 0..20 {
        let outcome = replay(seed).unwrap();
        assert_eq!(replay(seed).unwrap(), outcome, "seed {seed}");
        assert_eq!(simulate(seed).unwrap().coverage, outcome.coverage, "seed {seed}");

        let (_heading, story) = outcome.trace.split_once('\n').unwrap();
        assert_ne!(story, previous);
        previous = story.to_owned();
    }
}
