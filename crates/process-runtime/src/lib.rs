//! Runs commands on this machine, each under a keeper process.
