//! The arguments that every output shares.
