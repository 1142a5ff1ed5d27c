//! The arguments of an edit.
