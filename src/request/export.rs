//! The arguments of an export.

use std::path::PathBuf;

use clap::builder::TypedValueParser;

use super::writing::{library, one_of};
use crate::output::array::ValueType;
use crate::output::export::{ExportFormat, ExportOptions};
use crate::output::model::ReadingLibrary;
use crate::tensor::Slice;

#[derive(Debug, Clone, clap::Parser)]
pub struct ExportArguments {
    /// A name, a word in names, a glob, dtype:Q4_K or size>10M; may be repeated, and !PATTERN takes away
    #[arg(short, long = "tensor", value_name = "PATTERN")]
    tensors: Vec<String>,
    /// A part of each tensor, as NumPy writes it: 3:9,-4:
    #[arg(long, allow_hyphen_values = true)]
    slice: Option<Slice>,
    /// The output format [default: by the extension of OUT, else flat]
    #[arg(long, ignore_case = true, value_parser = format())]
    format: Option<ExportFormat>,
    /// The type of the values in text and npy [default: their own]
    #[arg(long = "as", ignore_case = true, value_name = "KIND", value_parser = value_type())]
    value_type: Option<ValueType>,
    /// A file, or a folder that gets one file for each tensor [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// The most rows of a matrix; 0 for all [default: all in a file, 256 on standard output]
    #[arg(long, value_name = "N")]
    max_rows: Option<u64>,
    /// The most columns of a matrix; 0 for all [default: all in a file, 256 on standard output]
    #[arg(long, value_name = "N")]
    max_cols: Option<u64>,
    /// The library that must be able to read a safetensors file
    #[arg(long, ignore_case = true, value_parser = library())]
    dialect: Option<ReadingLibrary>,
    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,
}

impl ExportArguments {
    pub fn options(&self) -> ExportOptions {
        ExportOptions {
            tensors: self.tensors.clone(),
            slice: self.slice.clone().unwrap_or_default(),
            format: self.format,
            value_type: self.value_type,
            output: self.output.clone(),
            most_rows: self.max_rows,
            most_columns: self.max_cols,
            library: self.dialect,
            force: self.force,
        }
    }
}

fn format() -> impl TypedValueParser<Value = ExportFormat> {
    let help = |format| match format {
        ExportFormat::Flat => "One value a line",
        ExportFormat::Matrix => "One row a line, for reading by eye",
        _ => "",
    };
    one_of(ExportFormat::ALL.map(|format| (format, format.name(), help(format))).into())
}

fn value_type() -> impl TypedValueParser<Value = ValueType> {
    one_of(vec![
        (ValueType::Float, "float", "F32, or F64 where that would lose digits"),
        (ValueType::Int, "int", "I32, truncated toward zero"),
        (ValueType::Int8, "int8", "I8, truncated toward zero"),
    ])
}
