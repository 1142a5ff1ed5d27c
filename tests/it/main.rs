//! Tests of the whole program, in one binary so that it links once.

mod support;

mod adapters;
mod anatomy;
mod architectures;
mod cast;
mod checking;
mod colours;
mod compare;
mod distributed;
mod editing;
mod exercise;
mod export;
mod extracting;
mod files;
mod hurrying;
mod layering;
mod library;
mod linalg;
mod listing;
#[cfg(unix)]
mod measuring;
mod merging;
mod messages;
mod mlx_adapters;
mod models;
mod onnx;
mod optimizers;
mod properties;
mod quantizing;
mod released;
mod remote;
#[cfg(unix)]
mod safety;
mod screens;
mod selecting;
mod series;
#[cfg(unix)]
mod terminal;
mod tokens;
mod training;
mod types;
mod unpacking;
mod writing;
