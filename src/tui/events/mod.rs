//! What goes in and out of an update: keys become actions, and a change of state asks for effects.

pub mod action;
pub mod effect;
pub mod keymap;
pub mod tab;
