//! The five screens. Each has its state, the actions that change it, and a view that only reads it.

pub mod check;
pub mod compare;
pub mod map;
pub mod metadata;
pub mod tensors;
