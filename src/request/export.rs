//! The arguments of an export.
