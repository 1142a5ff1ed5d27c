//! The export dialog.

use std::path::Path;
use std::sync::Arc;

use clap::ValueEnum;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::command;
use super::form::{Field, Form, Kind, Purpose};
use crate::checkpoint::Checkpoint;
use crate::control::Control;
use crate::engine::Query;
use crate::error::{Result, bail};
use crate::human;
use crate::output::FileNames;
use crate::output::export::{Export, ExportFormat, ExportOptions};
use crate::tui::canvas::{Canvas, Cut};
use crate::tui::effect::{Errand, Job, Outcome};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;

const FORMAT: usize = 0;
const PATH: usize = 1;

struct Exporting {
    checkpoint: Arc<Checkpoint>,
    stem: String,
    is_single: bool,
}

pub fn form(checkpoint: &Arc<Checkpoint>, entries: &[usize], slice: &str) -> Form {
    let is_single = entries.len() == 1;
    let stem = FileNames::default().stem_for(if is_single {
        &checkpoint.entries[entries[0]].name
    } else {
        "tensors"
    });
    let formats = ["flat", "matrix", "csv", "tsv", "npy", "safetensors", "gguf"].map(|name| (name, name));
    let fields = vec![
        Field::choice("Format", "--format", &formats, "flat"),
        Field::new("Save as", "-o", Kind::Path(Vec::new()), "", "a file, or a folder/ for one file a tensor"),
        Field::new(
            "Tensors",
            "-t",
            Kind::Words,
            &command::patterns(checkpoint, entries),
            "all; or names and globs",
        ),
        Field::new("Slice", "--slice", Kind::Text, slice, "whole; or as NumPy has it, such as 3:9,-4:"),
        Field::choice(
            "Values",
            "--as",
            &[("as they are", ""), ("float", "float"), ("int", "int"), ("int8", "int8")],
            "",
        ),
    ];
    Form::new("Export".into(), Exporting { checkpoint: checkpoint.clone(), stem, is_single }, fields, 9)
}

impl Purpose for Exporting {
    fn command(&self) -> Option<Vec<String>> {
        Some(command::start("export", &self.checkpoint))
    }

    fn adjust(&self, fields: &mut [Field], changed: usize) {
        let Ok(format) = ExportFormat::from_str(fields[FORMAT].value(), true) else { return };
        let path = Path::new(fields[PATH].value()).to_owned();
        match (changed, ExportFormat::of_path(&path)) {
            (PATH, Some(named)) if named.extension() != format.extension() => {
                fields[FORMAT].set(&format!("{named:?}").to_lowercase())
            }
            (FORMAT, _) if !fields[PATH].is_edited => {
                let is_file = self.is_single || format.layout(0, 0).is_none();
                fields[PATH].set(&if is_file {
                    format!("{}.{}", self.stem, format.extension())
                } else {
                    format!("{}/", self.stem)
                });
            }
            (FORMAT, Some(_)) => fields[PATH].set(&path.with_extension(format.extension()).to_string_lossy()),
            _ => {}
        }
    }

    fn preview(&self, canvas: &mut Canvas, mut area: Rect, arguments: Vec<String>, _: Cursor) {
        let Some(sample) = canvas.answer(area, Sample(self.checkpoint.clone(), arguments)) else { return };
        canvas.line(area.cut_top(1), Span::styled(&*sample.summary, theme::STRONG));
        sample.notes.iter().for_each(|note| area = canvas.paragraph(area, note, theme::WARNING));
        sample
            .lines
            .iter()
            .for_each(|line| canvas.line(area.cut_top(1), human::truncate(line, area.width.into())));
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<Errand> {
        let options: ExportOptions = command::parse(arguments)?;
        let Some(path) = options.output.as_ref().map(|path| path.display().to_string()) else {
            bail!("Name the file to write.")
        };
        let export = Export::plan(self.checkpoint.clone(), &options)?;
        export.destinations()?;
        let download = if self.checkpoint.is_remote() { export.input_bytes() } else { 0 };
        let job = Job::queued(format!("export → {path}"), move |control| {
            export.run(control)?;
            Ok(Outcome::Said(
                format!("Exported {} to {path}", human::counted(export.tensors, "tensor")),
                Vec::new(),
            ))
        });
        Ok(Errand::writing(job, download))
    }
}

#[derive(Hash)]
struct Sample(Arc<Checkpoint>, Vec<String>);

struct Sampled {
    summary: String,
    notes: Vec<String>,
    lines: Vec<String>,
}

impl Query for Sample {
    type Answer = Sampled;
    const IS_KEPT: bool = false;

    fn answer(&self, _: &Control) -> Result<Sampled> {
        let export = Export::plan(self.0.clone(), &command::parse(&self.1)?)?;
        let (lines, bytes) = export.sample(8)?;
        self.0.verify()?;
        let summary = format!("{}, about {}", human::counted(export.tensors, "tensor"), human::bytes(bytes));
        Ok(Sampled { summary, notes: export.notes, lines })
    }
}
