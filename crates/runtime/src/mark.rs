//! Two counts in the one number of a [`Probe::Alive`](crate::Probe::Alive).

/// Stands in the top byte of a mark that holds both counts.
const TAG: u64 = 0xD7;
const BITS: u32 = 28;
const LARGEST: u64 = (1 << BITS) - 1;

/// How often a run has made progress, and how often it has only repeated itself since.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Mark {
    pub progress: u64,
    pub repeats: u64,
}

/// The number grows with either count.
impl From<Mark> for u64 {
    fn from(mark: Mark) -> Self {
        TAG << (2 * BITS) | (mark.progress & LARGEST) << BITS | mark.repeats & LARGEST
    }
}

/// Any other runtime's number is all progress.
impl From<u64> for Mark {
    fn from(number: u64) -> Self {
        match number >> (2 * BITS) {
            TAG => Self { progress: number >> BITS & LARGEST, repeats: number & LARGEST },
            _ => Self { progress: number, repeats: 0 },
        }
    }
}
