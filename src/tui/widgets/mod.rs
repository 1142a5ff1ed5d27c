//! Parts that several screens are made of.

pub mod bars;
pub mod cursor;
pub mod input;
pub mod layer_map;
pub mod names;
pub mod scale;
pub mod search;
pub mod table;
