//! The arguments that commands and dialogs share. Nothing below this module knows clap or names a flag.

pub mod calibrate;
pub mod cast;
pub mod compare;
pub mod edit;
pub mod export;
pub mod extract;
pub mod measure;
pub mod reading;
pub mod remedy;
pub mod writing;
