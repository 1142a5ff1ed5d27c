//! The arguments that commands and dialogs share. Nothing below this module knows clap or names a flag.

pub mod cast;
pub mod compare;
pub mod edit;
pub mod export;
pub mod reading;
pub mod remedy;
pub mod writing;
