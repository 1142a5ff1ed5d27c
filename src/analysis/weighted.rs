//! Errors weighted by an importance matrix.
