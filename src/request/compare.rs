//! The arguments of a comparison.
