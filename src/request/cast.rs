//! The arguments of a cast.
