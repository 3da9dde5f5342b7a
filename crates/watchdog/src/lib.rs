//! The periodic scan for stuck work.
