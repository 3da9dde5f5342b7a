//! Two counts and a loop, in the one number of a [`Probe::Alive`](crate::Probe::Alive).

use dispatch_state::Loop;

/// Stands in the top byte of a mark that holds all three.
const TAG: u64 = 0xD7;
const BITS: u32 = 28;
/// The lower half has the loop in its top four bits, and the repeats in the rest.
const REPEAT_BITS: u32 = 24;

/// How often a run has made progress, and how often it has only repeated itself since.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Mark {
    pub progress: u64,
    pub repeats: u64,
    /// It changes only along with `progress`.
    pub looping: Option<Loop>,
}

/// The number grows with either count.
impl From<Mark> for u64 {
    fn from(mark: Mark) -> Self {
        let code = match mark.looping {
            None => 0,
            Some(Loop::SameError) => 2,
            Some(Loop::Cycle(calls)) => 2 + u64::from(calls.clamp(1, 13)),
            Some(_) => 1,
        };
        TAG << (2 * BITS)
            | low(mark.progress, BITS) << BITS
            | code << REPEAT_BITS
            | low(mark.repeats, REPEAT_BITS)
    }
}

/// Any other runtime's number is all progress.
impl From<u64> for Mark {
    fn from(number: u64) -> Self {
        if number >> (2 * BITS) != TAG {
            return Self { progress: number, ..Self::default() };
        }
        let looping = match low(number, BITS) >> REPEAT_BITS {
            0 => None,
            1 => Some(Loop::Polling),
            2 => Some(Loop::SameError),
            code => Some(Loop::Cycle(code as u8 - 2)),
        };
        Self { progress: low(number >> BITS, BITS), repeats: low(number, REPEAT_BITS), looping }
    }
}

fn low(number: u64, bits: u32) -> u64 {
    number & ((1 << bits) - 1)
}
