//! The engine that claims, launches and settles tasks.
