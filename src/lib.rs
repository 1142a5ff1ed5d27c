//! The code behind the `tenzr-tui` program. It is a library only so that tests and benchmarks can
//! reach it; the interface that is kept stable is the command line.
//!
//! Each module uses only those listed before it.

pub mod error;

pub mod compute;
pub mod display;
pub mod limits;

pub mod shape;

pub mod dtype;

pub mod codec;
pub mod source;

pub mod tensor;

pub mod format;

pub mod checkpoint;

pub mod atlas;
pub mod description;

pub mod check;

pub mod tokens;

pub mod conversion;

pub mod assessment;

pub mod adapter;
pub mod importance;

pub mod analysis;

pub mod library;
pub mod output;

pub mod anatomy;

pub mod llama_cpp;

pub mod engine;

pub mod request;

pub mod tui;

pub mod cli;
