//! The dialogs that save a comparison's report, and a heatmap.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ratatui::layout::Rect;

use super::command;
use super::form::{Field, Form, Kind, Purpose};
use crate::analysis::compare::Comparison;
use crate::checkpoint::Checkpoint;
use crate::control::Control;
use crate::engine::Query;
use crate::engine::queries::Picture;
use crate::error::Result;
use crate::human;
use crate::output::report::ReportFile;
use crate::output::{Destination, FileNames, image};
use crate::tui::canvas::Canvas;
use crate::tui::effect::{Errand, Job, Outcome};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;

/// The longest side of a saved heatmap, in cells.
const IMAGE_SIDE: usize = 2048;

#[derive(clap::Parser)]
struct Arguments {
    #[arg(short, value_name = "FILE")]
    output: PathBuf,
    #[arg(long)]
    force: bool,
}

fn path_field(name: &str) -> Vec<Field> {
    vec![Field::new("Save as", "-o", Kind::Path(Vec::new()), name, "a file")]
}

fn saving(path: &Path, download: u64, save: impl FnOnce(&Control) -> Result<()> + Send + 'static) -> Errand {
    let path = path.display().to_string();
    let job = Job::queued(format!("save → {path}"), move |control| {
        save(control).map(|()| Outcome::Said(format!("Saved {path}"), Vec::new()))
    });
    Errand::writing(job, download)
}

struct Reporting(Arc<Comparison>);

pub fn report_form(comparison: &Arc<Comparison>) -> Form {
    Form::new("Save the report".into(), Reporting(comparison.clone()), path_field("comparison.csv"), 2)
}

impl Purpose for Reporting {
    fn command(&self) -> Option<Vec<String>> {
        let (settings, [a, b]) = (self.0.settings.as_ref()?, &self.0.sides);
        let mut words = command::start("diff", a);
        words.push(command::operand(&b.address().to_string_lossy()));
        words.extend(settings.patterns.iter().map(|pattern| format!("--tensor={pattern}")));
        words.extend(settings.renames.iter().map(|rename| format!("--rename={rename}")));
        let tolerances = [("atol", settings.tolerance.atol), ("rtol", settings.tolerance.rtol)];
        words.extend(
            tolerances
                .into_iter()
                .filter(|given| given.1 > 0.0)
                .map(|(flag, value)| format!("--{flag}={value:e}")),
        );
        Some(words)
    }

    fn preview(&self, canvas: &mut Canvas, area: Rect, _: Vec<String>, _: Cursor) {
        let pairs = human::counted(self.0.pairs.len(), "pair");
        let text = format!("A .csv has {pairs}, worst first. A .json also has the totals and the metadata.");
        canvas.note(area, &text, theme::DIM);
    }

    fn prepare(&self, arguments: &[String]) -> Result<Errand> {
        let Arguments { output, force } = command::parse(arguments)?;
        let (file, comparison) = (ReportFile::new(&output, force, &self.0)?, self.0.clone());
        Ok(saving(&output, 0, move |_| file.save(&comparison)))
    }
}

struct Painting {
    picture: Picture,
    is_stretched: bool,
    inputs: Vec<Arc<Checkpoint>>,
}

pub fn image_form(name: &str, picture: Picture, is_stretched: bool, inputs: Vec<Arc<Checkpoint>>) -> Form {
    let painting = Painting {
        picture: Picture { height: IMAGE_SIDE, width: IMAGE_SIDE, ..picture },
        is_stretched,
        inputs,
    };
    Form::new(
        "Save the heatmap".into(),
        painting,
        path_field(&format!("{}.png", FileNames::default().stem_for(name))),
        0,
    )
}

impl Purpose for Painting {
    fn command(&self) -> Option<Vec<String>> {
        None
    }

    fn preview(&self, canvas: &mut Canvas, area: Rect, _: Vec<String>, _: Cursor) {
        let (rows, columns) = (&self.picture.block.rows, &self.picture.block.columns);
        let text = format!(
            "Rows {rows:?} and columns {columns:?} as a PNG, with a cell for each value up to \
             {IMAGE_SIDE} a side."
        );
        canvas.paragraph(area, &text, theme::DIM);
    }

    fn prepare(&self, arguments: &[String]) -> Result<Errand> {
        let Arguments { output, force } = command::parse(arguments)?;
        let destination =
            Destination::new(&output, force, &self.inputs.iter().map(|input| &**input).collect::<Vec<_>>())?;
        let (picture, is_stretched) = (self.picture.clone(), self.is_stretched);
        Ok(saving(&output, picture.block.tensor().remote_bytes(), move |control| {
            let map = picture.answer(control)?;
            let png = image::png(&map, map.limit(is_stretched))?;
            destination.write(|file| file.append(&png))
        }))
    }
}
