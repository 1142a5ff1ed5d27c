//! What every view draws with.

pub mod canvas;
mod tabs;
pub mod theme;
