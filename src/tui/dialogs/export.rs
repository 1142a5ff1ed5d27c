//! The export dialog.

use std::path::Path;
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::command;
use super::form::{Field, FieldKind, Form, Marks, Purpose, with_placeholder_output};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human;
use crate::engine::Query;
use crate::error::{Remedy, Result, refuse};
use crate::output::FileNames;
use crate::output::export::{Export, ExportFormat};
use crate::request::export::ExportArguments;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::widgets::cursor::Cursor;

const FORMAT: usize = 0;
const PATH: usize = 1;
const VALUES: usize = 4;

struct ExportForm {
    checkpoint: Arc<Checkpoint>,
    marks: Marks,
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
    let formats = ExportFormat::ALL.map(|format| (format.name(), format.name()));
    let marks = Marks::of(checkpoint, entries);
    let fields = vec![
        Field::choice("Format", "--format", &formats, "flat"),
        Field::new(
            "Save as",
            "-o",
            FieldKind::Path(Vec::new()),
            "",
            "a file, or a folder/ for one file a tensor",
        ),
        marks.field("all; or patterns"),
        Field::new("Slice", "--slice", FieldKind::Text, slice, "whole; or as NumPy has it, such as 3:9,-4:"),
        Field::choice(
            "Values",
            "--as",
            &[("as they are", ""), ("float", "float"), ("int", "int"), ("int8", "int8")],
            "",
        ),
    ];
    Form::new(
        "Export".into(),
        ExportForm { checkpoint: checkpoint.clone(), marks, stem, is_single },
        fields,
        9,
    )
}

impl ExportForm {
    /// Returns the default output path. It is a folder if there are several tensors and the format holds only one.
    fn usual_path(&self, format: ExportFormat) -> String {
        if self.is_single || format.layout(0, 0).is_none() {
            format!("{}.{}", self.stem, format.extension())
        } else {
            format!("{}/", self.stem)
        }
    }
}

impl Purpose for ExportForm {
    fn command(&self) -> Option<Vec<String>> {
        // A command line cannot express pending edits.
        self.checkpoint.edit().is_none().then(|| command::start("export", &self.checkpoint))
    }

    fn adjust(&self, fields: &mut [Field], changed: usize) {
        let is_chosen = |format: &ExportFormat| format.name() == fields[FORMAT].value();
        let Some(format) = ExportFormat::ALL.into_iter().find(is_chosen) else { return };
        let path = Path::new(fields[PATH].value()).to_owned();
        match (changed, ExportFormat::of_path(&path)) {
            (PATH, Some(named)) if named.extension() != format.extension() => {
                fields[FORMAT].set(named.name())
            }
            (FORMAT, _) if !fields[PATH].is_edited => fields[PATH].set(&self.usual_path(format)),
            (FORMAT, Some(_)) => fields[PATH].set(&path.with_extension(format.extension()).to_string_lossy()),
            _ => {}
        }
        fields[VALUES].is_hidden = ["safetensors", "gguf"].contains(&fields[FORMAT].value());
    }

    fn preview(&self, canvas: &mut Canvas, mut area: Rect, arguments: Vec<String>, _: Cursor) {
        let query =
            SampleQuery(self.checkpoint.clone(), self.marks.clone(), with_placeholder_output(arguments));
        let Some(sample) = canvas.answer(area, query) else { return };
        canvas.line(area.cut_top(1), Span::styled(&*sample.summary, theme::STRONG));
        for note in &sample.notes {
            area = canvas.paragraph(area, note, theme::WARNING);
        }
        for line in &sample.lines {
            canvas.line(area.cut_top(1), human::truncate(line, area.width.into()));
        }
    }

    fn prepare(&self, arguments: &[String], control: &Control) -> Result<JobRequest> {
        let options = command::parse::<ExportArguments>(arguments)?.options();
        let Some(path) = options.output.as_ref().filter(|path| *path != Path::new("-")) else {
            refuse!(Remedy::NameOutput, "the export has no name");
        };
        let path = path.display().to_string();
        let export = Export::plan(&self.checkpoint, &options, control)?;
        export.plan.check_destination()?;
        let download = export.plan.remote_bytes();
        let job = Job::queued(format!("export → {path}"), move |control| {
            export.run(control)?;
            let tensors = human::counted(export.tensors, "tensor");
            Ok(JobOutcome::Said(format!("Exported {tensors} to {path}"), Vec::new()))
        });
        Ok(JobRequest::writing(job, download))
    }
}

#[derive(Hash)]
struct SampleQuery(Arc<Checkpoint>, Marks, Vec<String>);

struct ExportSample {
    summary: String,
    notes: Vec<String>,
    lines: Vec<String>,
}

impl Query for SampleQuery {
    type Answer = ExportSample;
    const IS_KEPT: bool = false;

    fn answer(&self, control: &Control) -> Result<ExportSample> {
        let Self(checkpoint, marks, arguments) = self;
        let options = command::parse::<ExportArguments>(&marks.spelled_out(arguments))?.options();
        let export = Export::plan(checkpoint, &options, control)?;
        let (lines, bytes) = export.sample(8)?;
        checkpoint.verify()?;
        let summary = format!("{}, about {}", human::counted(export.tensors, "tensor"), human::bytes(bytes));
        Ok(ExportSample { summary, notes: export.plan.notes, lines })
    }
}
