//! What every view draws with.

pub mod canvas;
pub mod theme;
