//! Tests of the whole program, in one binary so that it links once.

mod support;

mod adapters;
mod anatomy;
mod architectures;
mod cast;
mod checking;
mod colours;
mod compare;
mod decoding;
mod distributed;
mod earlier_releases;
mod editing;
mod export;
mod extracting;
mod fuzz_driver;
#[cfg(unix)]
mod interrupted_writes;
mod keys_during_work;
mod layering;
mod library;
mod linear_algebra;
mod listing;
#[cfg(unix)]
mod measuring;
mod merging;
mod messages;
mod mlx_adapters;
mod models;
mod onnx;
mod opening;
mod optimizers;
mod packed_weights;
mod parser_properties;
mod pytorch_and_npz;
mod quantizing;
mod remote;
mod screens;
mod selecting;
mod series;
#[cfg(unix)]
mod terminal;
mod text_dumps;
mod tokens;
mod unpacking;
mod writing;
