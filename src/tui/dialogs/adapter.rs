//! The dialog that brings a base and an adapter together, whichever of the two is open.

use std::ffi::OsString;
use std::sync::Arc;

use ratatui::layout::Rect;

use super::command;
use super::form::{Field, FieldKind, Form, Purpose};
use crate::adapter::{self, is_adapter};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::error::{Result, bail};
use crate::request::reading::Reading;
use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::workspace::Workspace;
use crate::tui::workspace::model::ready;

#[derive(clap::Parser)]
struct AdapterArguments {
    partner: Option<OsString>,
    #[command(flatten)]
    reading: Reading,
}

/// The purpose of the adapter form. It holds the open model, which is either the base or the adapter.
struct AdapterForm(Arc<Checkpoint>);

pub fn form(workspace: &Workspace) -> Form {
    let own = &workspace.model().checkpoint;
    let partners = workspace.others().filter(|other| is_adapter(other) != is_adapter(own));
    let offered: Vec<String> = partners.map(|other| other.address().to_string_lossy().into()).collect();
    let first = offered.first().cloned().unwrap_or_default();
    let (title, label, hint) = if is_adapter(own) {
        (format!("Apply {} to its base", own.title), "Base", "the model that it was trained on")
    } else {
        (
            format!("Apply an adapter to {}", own.title),
            "Adapter",
            "a PEFT folder, or a kohya, diffusers or GGUF file",
        )
    };
    let fields = vec![
        Field::new(label, "", FieldKind::Path(offered), &first, hint),
        Field::new("Strength", "--lora-scale", FieldKind::Text, "", "1"),
    ];
    Form::new(title, AdapterForm(own.clone()), fields, 0)
}

impl Purpose for AdapterForm {
    fn command(&self) -> Option<Vec<String>> {
        None
    }

    fn preview(&self, canvas: &mut Canvas, area: Rect, _: Vec<String>, _: Cursor) {
        let text = "The two open as one model, and the next dialog offers to write it merged. Esc there leaves \
                    it open to browse, or to compare with a merge that was made elsewhere.";
        canvas.note(area, text, theme::DIM);
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<JobRequest> {
        let AdapterArguments { partner, reading } = command::parse(arguments)?;
        let Some(partner) = partner else { bail!("Name the other model.") };
        let partner = Arc::new(reading.open_other(&partner)?);
        let (base, adapter) = if is_adapter(&self.0) { (&partner, &self.0) } else { (&self.0, &partner) };
        let adapted = ready(adapter::apply(base, adapter, reading.adapter_scale())?);
        Ok(JobRequest::reading(
            Job::at_once("apply the adapter", move |_| Ok(JobOutcome::Adapted(adapted))),
            0,
        ))
    }
}
