//! How values are shown to people, on the screen and in reports.

pub mod human;
pub mod palette;
