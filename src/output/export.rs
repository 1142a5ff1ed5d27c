//! Plans and runs an export, which writes tensors to standard output, a file or a folder.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::array::{ArrayLayout, ArrayOutput, ValueType};
use super::destination::{names_a_folder, split};
use super::file_names::FileNames;
use super::model::{Container, ModelFormat, NewModel, OutputKind, ReadingLibrary};
use super::piece::Piece;
use super::plan::{Body, Plan, Replacing};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human;
use crate::error::{About, Remedy, Result, bail, refuse};
use crate::tensor::{Slice, Tensor};

/// The most rows and columns of a matrix on standard output, where it is read by eye.
const PRINTED_SIDE: u64 = 256;
/// The maximum number of notes. With one file for each tensor, they differ in little but the tensor's name.
const MOST_NOTES: usize = 8;

#[derive(Debug, Clone, Default)]
pub struct ExportOptions {
    pub tensors: Vec<String>,
    pub slice: Slice,
    /// The output format. With `None`, the extension of `output` decides.
    pub format: Option<ExportFormat>,
    pub value_type: Option<ValueType>,
    /// A file, or a folder that gets one file for each tensor. `None` means standard output.
    pub output: Option<PathBuf>,
    /// The maximum number of rows in the matrix format. Zero means no limit.
    pub most_rows: Option<u64>,
    pub most_columns: Option<u64>,
    pub library: Option<ReadingLibrary>,
    pub force: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ExportFormat {
    Flat,
    Matrix,
    Csv,
    Tsv,
    Npy,
    Safetensors,
    Gguf,
}

impl ExportFormat {
    pub const ALL: [Self; 7] =
        [Self::Flat, Self::Matrix, Self::Csv, Self::Tsv, Self::Npy, Self::Safetensors, Self::Gguf];

    pub fn name(self) -> &'static str {
        match self {
            Self::Flat => "flat",
            Self::Matrix => "matrix",
            _ => self.extension(),
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Flat | Self::Matrix => "txt",
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::Npy => "npy",
            Self::Safetensors => "safetensors",
            Self::Gguf => "gguf",
        }
    }

    pub fn of_path(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_string_lossy().to_lowercase() {
            "sft" => Some(Self::Safetensors),
            end => Self::ALL.into_iter().find(|format| format.extension() == end),
        }
    }

    /// Returns the layout of a single array in this format, or `None` for safetensors and GGUF.
    pub fn layout(self, most_rows: u64, most_columns: u64) -> Option<ArrayLayout> {
        match self {
            Self::Flat => Some(ArrayLayout::Flat),
            Self::Matrix => Some(ArrayLayout::Matrix(most_rows, most_columns)),
            Self::Csv => Some(ArrayLayout::Separated(b',')),
            Self::Tsv => Some(ArrayLayout::Separated(b'\t')),
            Self::Npy => Some(ArrayLayout::Npy),
            Self::Safetensors | Self::Gguf => None,
        }
    }
}

/// Fails if the extension of `path` is that of a format which cannot be written, such as `.pt`.
pub fn refuse_foreign_name(path: &Path) -> Result<()> {
    const FOREIGN: [&str; 16] = [
        "npz", "bin", "raw", "pt", "pth", "ckpt", "pkl", "onnx", "h5", "mat", "json", "xlsx", "parquet",
        "png", "gz", "zip",
    ];
    let end = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if FOREIGN.contains(&&*end) {
        bail!(
            "{}: .{end} files are not written; use .safetensors, .gguf, .npy, .csv, .tsv or .txt",
            path.display()
        );
    }
    Ok(())
}

/// An export that is planned, and has read no values yet.
pub struct Export {
    pub plan: Plan,
    pub tensors: usize,
    /// Whether it goes to standard output.
    pub is_printed: bool,
}

impl Export {
    pub fn plan(source: &Arc<Checkpoint>, options: &ExportOptions, control: &Control) -> Result<Self> {
        let entries = source.select(&options.tensors)?;
        source.require_all_files(&options.tensors)?;
        let output = options.output.as_deref().filter(|path| *path != Path::new("-"));
        let folder = output.filter(|path| names_a_folder(path));
        let format = match (options.format, output) {
            (Some(format), _) => format,
            (None, Some(file)) if folder.is_none() => {
                refuse_foreign_name(file)?;
                ExportFormat::of_path(file).unwrap_or(ExportFormat::Flat)
            }
            (None, _) => ExportFormat::Flat,
        };
        let plan = Plan::new(source, folder.unwrap_or(Path::new("")), Replacing::if_forced(options.force));
        let mut planner = ExportPlanner { plan, options, format, is_printed: output.is_none(), control };
        if let Some(doubt) = source.packing_doubts(entries.iter().map(|&entry| &source.entries[entry])) {
            planner.plan.notes.push(doubt.to_string());
        }
        match output {
            Some(_) if folder.is_some() => planner.add_a_file_each(&entries)?,
            Some(file) => {
                let (folder, name) = split(file)?;
                planner.plan.folder = folder.into();
                planner.add_file(name, &entries, OutputKind::Alone)?;
            }
            None => planner.add_file(Path::new("-"), &entries, OutputKind::Alone)?,
        }
        Ok(Self { plan: planner.plan, tensors: entries.len(), is_printed: output.is_none() })
    }

    /// Returns the first lines of the first file, and the estimated size of all files in bytes.
    pub fn sample(&self, most_lines: u64) -> Result<(Vec<String>, u64)> {
        let mut arrays = self.plan.arrays();
        let Some((first, subject)) = arrays.next() else {
            let line =
                |piece: &Piece| format!("{}  {}  {}", piece.name, piece.to(), human::shape(&piece.shape));
            return Ok((
                self.plan.pieces.iter().take(most_lines as usize).map(line).collect(),
                self.plan.bytes(),
            ));
        };
        let (lines, bytes) = first.sample(most_lines).about(subject)?;
        let other_values: f64 = arrays.map(|(array, _)| array.tensor().len() as f64).sum();
        let other_bytes = bytes as f64 * other_values / first.tensor().len().max(1) as f64;
        Ok((lines, bytes.saturating_add(other_bytes as u64)))
    }

    /// Writes the output, and returns the notes for the user.
    pub fn run(&self, control: &Control) -> Result<Vec<String>> {
        if !self.is_printed {
            return Ok(self.plan.write(control)?.notes);
        }
        let Some((array, subject)) = self.plan.arrays().next() else {
            refuse!(Remedy::NameOutput, "a model cannot go to standard output");
        };
        control.expect(array.tensor().bytes());
        print(array, control).about(subject)?;
        Ok(self.plan.notes.clone())
    }
}

/// Writes `array` to standard output.
pub fn print(array: &ArrayOutput, control: &Control) -> Result<()> {
    if array.is_binary() && io::stdout().is_terminal() {
        refuse!(Remedy::NameOutput, "npy is binary, so it is not printed on a terminal");
    }
    array.write(control, &mut |bytes| Ok(io::stdout().write_all(bytes)?))?;
    Ok(io::stdout().flush()?)
}

struct ExportPlanner<'a> {
    plan: Plan,
    options: &'a ExportOptions,
    format: ExportFormat,
    is_printed: bool,
    control: &'a Control,
}

impl ExportPlanner<'_> {
    fn add_a_file_each(&mut self, entries: &[usize]) -> Result<()> {
        let output_kind = if entries.len() > 1 { OutputKind::OneOfMany } else { OutputKind::Alone };
        let mut names = FileNames::default();
        for &entry in entries {
            self.control.check()?;
            let stem = names.stem_for(&self.plan.source.entries[entry].name);
            self.add_file(Path::new(&format!("{stem}.{}", self.format.extension())), &[entry], output_kind)?;
        }
        Ok(())
    }

    fn add_file(&mut self, name: &Path, entries: &[usize], output_kind: OutputKind) -> Result<()> {
        let cap = |asked: Option<u64>| asked.unwrap_or(if self.is_printed { PRINTED_SIDE } else { 0 });
        match self.format.layout(cap(self.options.most_rows), cap(self.options.most_columns)) {
            Some(layout) => self.add_array(name, entries, layout),
            None => self.add_model(name, entries, output_kind),
        }
    }

    fn add_array(&mut self, name: &Path, entries: &[usize], layout: ArrayLayout) -> Result<()> {
        let &[entry] = entries else {
            let count = human::grouped(entries.len() as u64);
            refuse!(
                Remedy::ChooseOneTensor,
                "this format holds one tensor, not {count}; a folder/ or a .safetensors file would hold them all"
            );
        };
        let subject = self.plan.source.describe(entry);
        let tensor = self.sliced(entry)?;
        let whole = human::shape(tensor.shape());
        let len = tensor.len();
        let array = ArrayOutput::new(tensor, layout, self.options.value_type).about(&subject)?;
        if array.tensor().len() < len {
            let shown = human::shape(array.tensor().shape());
            let name = &self.plan.source.entries[entry].name;
            self.note(format!(
                "{name} is cut to {shown} of its {whole}; a file gets all of it, as does a cap of 0"
            ));
        }
        self.plan.add(name, Body::Array(array.into(), subject));
        Ok(())
    }

    fn add_model(&mut self, name: &Path, entries: &[usize], output_kind: OutputKind) -> Result<()> {
        if self.options.value_type.is_some() {
            bail!("a type for the values applies to text and npy. A cast changes the types in a model");
        }
        let format =
            if self.format == ExportFormat::Gguf { ModelFormat::Gguf } else { ModelFormat::Safetensors };
        let container = Container::new(format, self.options.library)?;
        let source = self.plan.source.clone();
        let mut pieces = Vec::with_capacity(entries.len());
        for &entry in entries {
            self.control.check()?;
            if self.options.slice.is_empty() {
                pieces.extend(container.keep(&source, &source.entries[entry])?);
            } else {
                pieces.push(container.place(&source.entries[entry], self.sliced(entry)?)?);
            }
        }
        for note in NewModel::new(&source, format, pieces, output_kind)?.add_to(&mut self.plan, name) {
            self.note(note);
        }
        Ok(())
    }

    fn sliced(&self, entry: usize) -> Result<Tensor> {
        let source = &self.plan.source;
        self.options.slice.apply(&source.tensor(entry)?).about(source.describe(entry))
    }

    fn note(&mut self, note: String) {
        if self.plan.notes.len() < MOST_NOTES && !self.plan.notes.contains(&note) {
            self.plan.notes.push(note);
        }
    }
}
