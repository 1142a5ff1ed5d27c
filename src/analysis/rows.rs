//! The norm of each row of a matrix.
