//! Export: tensors as they are, to standard output, a file or a folder.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::ValueEnum;
use rayon::prelude::*;

use super::Destination;
use super::array::{Array, Layout, ValueType};
use super::atomic::Output;
use super::file_names::FileNames;
use super::model::{Container, Dialect, ModelFile, Piece};
use crate::checkpoint::Checkpoint;
use crate::control::Control;
use crate::error::{About, Result, bail};
use crate::format::Format;
use crate::human;
use crate::tensor::Slice;

#[derive(Debug, Clone, clap::Parser)]
pub struct ExportOptions {
    /// A tensor's name, or a glob; may be repeated
    #[arg(short, long = "tensor", value_name = "PATTERN")]
    pub tensors: Vec<String>,
    /// A part of each tensor, as NumPy writes it: 3:9,-4:
    #[arg(long, allow_hyphen_values = true)]
    pub slice: Option<Slice>,
    /// [default: by the extension of OUT, else flat]
    #[arg(long, ignore_case = true)]
    pub format: Option<ExportFormat>,
    /// The type of the values in text and npy [default: their own]
    #[arg(long = "as", ignore_case = true, value_name = "KIND")]
    pub value_type: Option<ValueType>,
    /// A file, or a folder for one file a tensor [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// The most rows of a matrix; 0 for all
    #[arg(long, default_value_t = 256, value_name = "N")]
    pub max_rows: u64,
    /// The most columns of a matrix; 0 for all
    #[arg(long, default_value_t = 256, value_name = "N")]
    pub max_cols: u64,
    /// The library that must be able to read a safetensors file
    #[arg(long, ignore_case = true)]
    pub dialect: Option<Dialect>,
    /// Replace OUT if it exists
    #[arg(long)]
    pub force: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum ExportFormat {
    /// One value a line
    Flat,
    /// One row a line, capped, for reading by eye
    Matrix,
    Csv,
    Tsv,
    Npy,
    Safetensors,
    Gguf,
}

impl ExportFormat {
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
            end => Self::value_variants().iter().copied().find(|format| format.extension() == end),
        }
    }

    /// `None` for a model format.
    pub fn layout(self, most_rows: u64, most_columns: u64) -> Option<Layout> {
        match self {
            Self::Flat => Some(Layout::Flat),
            Self::Matrix => Some(Layout::Matrix(most_rows, most_columns)),
            Self::Csv => Some(Layout::Separated(b',')),
            Self::Tsv => Some(Layout::Separated(b'\t')),
            Self::Npy => Some(Layout::Npy),
            Self::Safetensors | Self::Gguf => None,
        }
    }
}

/// Fails for a name that promises a format which is not written here.
pub fn refuse_foreign_name(path: &Path) -> Result<()> {
    const FOREIGN: [&str; 16] = [
        "npz", "bin", "raw", "pt", "pth", "ckpt", "pkl", "onnx", "h5", "mat", "json", "xlsx", "parquet",
        "png", "gz", "zip",
    ];
    match path
        .extension()
        .map(|end| end.to_string_lossy().to_lowercase())
        .filter(|end| FOREIGN.contains(&&**end))
    {
        Some(end) => bail!(
            "{}: .{end} files are not written; use .safetensors, .gguf, .npy, .csv, .tsv or .txt",
            path.display()
        ),
        None => Ok(()),
    }
}

enum Content {
    /// With how a message names it.
    Array(Array, String),
    Model(ModelFile),
}

/// An export that is planned, and has read no values yet.
pub struct Export {
    checkpoint: Arc<Checkpoint>,
    /// Without a path, it goes to standard output.
    files: Vec<(Option<PathBuf>, Content)>,
    folder: Option<PathBuf>,
    force: bool,
    pub tensors: usize,
    /// What the files will lack or change.
    pub notes: Vec<String>,
}

impl Export {
    pub fn plan(checkpoint: Arc<Checkpoint>, options: &ExportOptions) -> Result<Self> {
        let entries = checkpoint.select(&options.tensors)?;
        checkpoint.require_all_files(&options.tensors)?;
        let output = options.output.clone().filter(|path| path != Path::new("-"));
        let folder = output
            .clone()
            .filter(|path| path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator));
        let file = output.as_deref().filter(|_| folder.is_none() && options.format.is_none());
        file.map_or(Ok(()), refuse_foreign_name)?;
        let by_name = file.and_then(ExportFormat::of_path);
        let is_many = folder.is_some() && entries.len() > 1;
        let format = options.format.or(by_name).unwrap_or(ExportFormat::Flat);
        let content = |entries: &[usize]| content(&checkpoint, entries, format, options, is_many);
        let files = match &folder {
            Some(folder) => {
                let mut names = FileNames::default();
                let file = |&entry: &usize| {
                    let stem = names.stem_for(&checkpoint.entries[entry].name);
                    Ok((Some(folder.join(format!("{stem}.{}", format.extension()))), content(&[entry])?))
                };
                entries.iter().map(file).collect::<Result<_>>()?
            }
            None => vec![(output, content(&entries)?)],
        };
        let doubt = checkpoint
            .packing_doubts(entries.iter().map(|&entry| &checkpoint.entries[entry]))
            .map(ToString::to_string);
        let mut notes: Vec<String> = doubt.into_iter().collect();
        for (_, content) in &files {
            if let (Content::Model(model), ..8) = (content, notes.len()) {
                let new: Vec<_> = model.notes.iter().filter(|note| !notes.contains(note)).cloned().collect();
                notes.extend(new);
            }
        }
        Ok(Self { notes, checkpoint, files, folder, force: options.force, tensors: entries.len() })
    }

    /// The start of the first file, and the likely size of all.
    pub fn sample(&self, most_lines: u64) -> Result<(Vec<String>, u64)> {
        let (lines, first) = match self.files.first() {
            Some((_, Content::Array(array, subject))) => array.sample(most_lines).about(subject)?,
            Some((_, Content::Model(model))) => {
                let line =
                    |piece: &Piece| format!("{}  {}  {}", piece.name, piece.to(), human::shape(&piece.shape));
                (model.pieces.iter().take(most_lines as usize).map(line).collect(), model.bytes)
            }
            None => return Ok((Vec::new(), 0)),
        };
        let values = |content: &Content| match content {
            Content::Array(array, _) => array.tensor().len() as f64,
            Content::Model(model) => model.bytes as f64,
        };
        let all: f64 = self.files.iter().map(|(_, content)| values(content)).sum();
        Ok((lines, (first as f64 * all.max(1.0) / values(&self.files[0].1).max(1.0)) as u64))
    }

    /// The bytes that it reads.
    pub fn input_bytes(&self) -> u64 {
        let bytes = |(_, content): &(_, Content)| match content {
            Content::Array(array, _) => array.tensor().bytes(),
            Content::Model(model) => model.input_bytes(),
        };
        self.files.iter().map(bytes).sum()
    }

    /// Fails if a file may not be written.
    pub fn destinations(&self) -> Result<Vec<Destination>> {
        let paths = self.files.iter().filter_map(|(path, _)| path.as_deref());
        paths.map(|path| Destination::new(path, self.force, &[&self.checkpoint])).collect()
    }

    pub fn run(&self, control: &Control) -> Result<()> {
        control.expect(self.input_bytes());
        match &self.files[..] {
            [(None, Content::Array(array, subject))] => return print(array, control).about(subject),
            [(None, Content::Model(_))] => bail!("a model cannot go to standard output; name a file with -o"),
            _ => {}
        }
        let destinations = self.destinations()?;
        let created = self.folder.iter().flat_map(|folder| folder.ancestors());
        let created: Vec<&Path> = created.take_while(|folder| !folder.exists()).collect();
        self.folder.iter().try_for_each(|folder| fs::create_dir_all(folder).about(folder.display()))?;
        let written = self.write_all(destinations, control);
        if written.is_err() {
            created.into_iter().for_each(|folder| _ = fs::remove_dir(folder));
        }
        written
    }

    /// No file appears until all are written.
    fn write_all(&self, destinations: Vec<Destination>, control: &Control) -> Result<()> {
        let fill = |content: &Content, output: &Output| match content {
            Content::Array(array, subject) => {
                array.write(control, &mut |bytes| output.append(bytes)).about(subject)
            }
            Content::Model(model) => model.write(output, control).map(drop),
        };
        let drafts = destinations.into_par_iter().zip(&self.files);
        let drafts =
            drafts.map(|(destination, (_, content))| destination.draft(|output| fill(content, output)));
        let drafts = drafts.collect::<Result<Vec<_>>>()?;
        control.check()?;
        drafts.into_iter().try_for_each(|draft| draft.commit())
    }
}

/// Writes `array` to standard output.
pub fn print(array: &Array, control: &Control) -> Result<()> {
    if array.is_binary() && io::stdout().is_terminal() {
        bail!("npy is binary, so it is not printed on a terminal; name a file with -o");
    }
    array.write(control, &mut |bytes| Ok(io::stdout().write_all(bytes)?))?;
    Ok(io::stdout().flush()?)
}

fn content(
    checkpoint: &Checkpoint,
    entries: &[usize],
    format: ExportFormat,
    options: &ExportOptions,
    is_one_of_many: bool,
) -> Result<Content> {
    let slice = options.slice.clone().unwrap_or_default();
    let sliced = |entry: usize| slice.apply(&checkpoint.tensor(entry)?).about(checkpoint.describe(entry));
    if let Some(layout) = format.layout(options.max_rows, options.max_cols) {
        let &[entry] = entries else {
            let count = human::counted(entries.len(), "tensor");
            bail!(
                "this format holds one tensor, not {count}; choose one with -t, or let -o be a \
                 folder/ or a .safetensors file"
            );
        };
        let subject = checkpoint.describe(entry);
        return Ok(Content::Array(
            Array::new(sliced(entry)?, layout, options.value_type).about(&subject)?,
            subject,
        ));
    } else if options.value_type.is_some() {
        bail!("--as applies to text and npy; use cast to change the types in a model");
    }
    let format = if format == ExportFormat::Gguf { Format::Gguf } else { Format::Safetensors };
    let mut container = Container::new(format, options.dialect)?;
    container.is_one_of_many = is_one_of_many;
    let mut pieces = Vec::new();
    for &entry in entries {
        match slice.is_empty() {
            true => pieces.extend(container.keep(checkpoint, &checkpoint.entries[entry])?),
            false => pieces.push(container.place(&checkpoint.entries[entry], sliced(entry)?)?),
        }
    }
    Ok(Content::Model(ModelFile::new(checkpoint, container, pieces)?))
}
