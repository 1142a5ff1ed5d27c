//! Shared parts of the dialogs that save one file, and the dialogs that save a heatmap or a metadata value.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ratatui::layout::Rect;

use super::command;
use super::form::{Field, FieldKind, Form, Purpose};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human;
use crate::error::Result;
use crate::format::metadata::Value;
use crate::output::{Destination, FileNames};
use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::inspector::ImageRequest;
use crate::tui::widgets::cursor::Cursor;

#[derive(clap::Parser)]
pub struct SaveArguments {
    #[arg(short, value_name = "FILE")]
    pub output: PathBuf,
    #[arg(long)]
    pub force: bool,
}

pub fn path_field(name: &str) -> Vec<Field> {
    vec![Field::new("Save as", "-o", FieldKind::Path(Vec::new()), name, "a file")]
}

pub fn saving(
    path: &Path,
    download: u64,
    save: impl FnOnce(&Control) -> Result<()> + Send + 'static,
) -> JobRequest {
    let path = path.display().to_string();
    let job = Job::queued(format!("save → {path}"), move |control| {
        save(control).map(|()| JobOutcome::Said(format!("Saved {path}"), Vec::new()))
    });
    JobRequest::writing(job, download)
}

struct SaveImageForm {
    image: ImageRequest,
    inputs: Vec<Arc<Checkpoint>>,
}

pub fn image_form(name: &str, image: ImageRequest, inputs: Vec<Arc<Checkpoint>>) -> Form {
    let path = path_field(&format!("{}.png", FileNames::default().stem_for(name)));
    Form::new("Save the picture".into(), SaveImageForm { image, inputs }, path, 0)
}

impl Purpose for SaveImageForm {
    fn command(&self) -> Option<Vec<String>> {
        None
    }

    fn preview(&self, canvas: &mut Canvas, area: Rect, _: Vec<String>, _: Cursor) {
        canvas.note(area, &self.image.summary(), theme::DIM);
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<JobRequest> {
        let SaveArguments { output, force } = command::parse(arguments)?;
        let destination =
            Destination::new(&output, force, &self.inputs.iter().map(|input| &**input).collect::<Vec<_>>())?;
        let image = self.image.clone();
        Ok(saving(&output, image.download(), move |control| {
            let png = image.figure(control)?.png()?;
            destination.write(|file| file.append(&png))
        }))
    }
}

struct SaveValueForm {
    checkpoint: Arc<Checkpoint>,
    bytes: Arc<[u8]>,
}

/// Returns the form that saves a metadata value. Text is saved byte for byte, and anything else as JSON.
pub fn value_form(checkpoint: &Arc<Checkpoint>, key: &str, value: &Value) -> Form {
    let (bytes, extension) = match value {
        Value::Text(bytes) if key.contains("chat_template") => (bytes.clone(), "jinja"),
        Value::Text(bytes) => (bytes.clone(), "txt"),
        other => (format!("{other}\n").into(), "json"),
    };
    let name = format!("{}.{extension}", FileNames::default().stem_for(key));
    let purpose = SaveValueForm { checkpoint: checkpoint.clone(), bytes: bytes.into() };
    Form::new(format!("Save {key}"), purpose, path_field(&name), 0)
}

impl Purpose for SaveValueForm {
    fn command(&self) -> Option<Vec<String>> {
        None
    }

    fn preview(&self, canvas: &mut Canvas, area: Rect, _: Vec<String>, _: Cursor) {
        let size = human::bytes(self.bytes.len() as u64);
        canvas.note(area, &format!("{size}. Once you have changed the file, L loads it back."), theme::DIM);
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<JobRequest> {
        let SaveArguments { output, force } = command::parse(arguments)?;
        let (destination, bytes) =
            (Destination::new(&output, force, &[&self.checkpoint])?, self.bytes.clone());
        Ok(saving(&output, 0, move |_| destination.write(|file| file.append(&bytes))))
    }
}
