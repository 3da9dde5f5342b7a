//! A durable task ledger behind one lock.
