//! What the dialogs that save one file share, and those that save a heatmap and a value.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ratatui::layout::Rect;

use super::command;
use super::form::{Field, Form, Kind, Purpose};
use crate::checkpoint::Checkpoint;
use crate::control::Control;
use crate::engine::Query;
use crate::engine::queries::Picture;
use crate::error::Result;
use crate::format::metadata::Value;
use crate::human;
use crate::output::{Destination, FileNames, image};
use crate::tui::canvas::Canvas;
use crate::tui::effect::{Errand, Job, Outcome};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;

/// The longest side of a saved heatmap, in cells.
const IMAGE_SIDE: usize = 2048;

#[derive(clap::Parser)]
pub struct Arguments {
    #[arg(short, value_name = "FILE")]
    pub output: PathBuf,
    #[arg(long)]
    pub force: bool,
}

pub fn path_field(name: &str) -> Vec<Field> {
    vec![Field::new("Save as", "-o", Kind::Path(Vec::new()), name, "a file")]
}

pub fn saving(
    path: &Path,
    download: u64,
    save: impl FnOnce(&Control) -> Result<()> + Send + 'static,
) -> Errand {
    let path = path.display().to_string();
    let job = Job::queued(format!("save → {path}"), move |control| {
        save(control).map(|()| Outcome::Said(format!("Saved {path}"), Vec::new()))
    });
    Errand::writing(job, download)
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

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<Errand> {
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

struct KeepingValue {
    checkpoint: Arc<Checkpoint>,
    bytes: Arc<[u8]>,
}

/// Text is saved as the bytes that the model holds, and anything else as JSON.
pub fn value_form(checkpoint: &Arc<Checkpoint>, key: &str, value: &Value) -> Form {
    let (bytes, extension) = match value {
        Value::Text(bytes) if key.contains("chat_template") => (bytes.clone(), "jinja"),
        Value::Text(bytes) => (bytes.clone(), "txt"),
        other => (format!("{other}\n").into(), "json"),
    };
    let name = format!("{}.{extension}", FileNames::default().stem_for(key));
    let purpose = KeepingValue { checkpoint: checkpoint.clone(), bytes: bytes.into() };
    Form::new(format!("Save {key}"), purpose, path_field(&name), 0)
}

impl Purpose for KeepingValue {
    fn command(&self) -> Option<Vec<String>> {
        None
    }

    fn preview(&self, canvas: &mut Canvas, area: Rect, _: Vec<String>, _: Cursor) {
        let size = human::bytes(self.bytes.len() as u64);
        canvas.note(area, &format!("{size}. Once you have changed the file, L loads it back."), theme::DIM);
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<Errand> {
        let Arguments { output, force } = command::parse(arguments)?;
        let (destination, bytes) =
            (Destination::new(&output, force, &[&self.checkpoint])?, self.bytes.clone());
        Ok(saving(&output, 0, move |_| destination.write(|file| file.append(&bytes))))
    }
}
