//! Parts that several screens are made of.

pub mod bars;
pub mod cursor;
pub mod group_map;
pub mod input;
pub mod layer_map;
pub mod names;
pub mod parts;
pub mod scale;
pub mod search;
pub mod table;
