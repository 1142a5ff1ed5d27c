//! The dialog that chooses the importance matrix which errors are weighted by.

use std::sync::Arc;

use ratatui::layout::Rect;

use super::form::{Field, FieldKind, Form, Purpose};
use super::paths;
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::description;
use crate::error::Result;
use crate::importance::ImportanceMatrix;
use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::workspace::Workspace;

struct ImportanceForm(Arc<Checkpoint>);

/// Returns the importance matrices that lie beside `checkpoint`.
pub fn nearby(checkpoint: &Checkpoint) -> Vec<String> {
    paths::beside(checkpoint.address(), |name| name.contains("imatrix"))
}

pub fn form(workspace: &Workspace) -> Form {
    let checkpoint = &workspace.model().checkpoint;
    let offered = nearby(checkpoint);
    let first = match &workspace.importance {
        Some(matrix) => matrix.file().address().to_string_lossy().into(),
        None => offered.first().cloned().unwrap_or_default(),
    };
    let field = Field::new("Imatrix", "", FieldKind::Path(offered), &first, "none");
    Form::new("Use an importance matrix".into(), ImportanceForm(checkpoint.clone()), vec![field], 0)
}

impl Purpose for ImportanceForm {
    fn command(&self) -> Option<Vec<String>> {
        None
    }

    fn preview(&self, canvas: &mut Canvas, area: Rect, _: Vec<String>, _: Cursor) {
        let text = "llama-imatrix records how much each column of a weight matters. With its file, errors in the \
                    Precision view, casts and comparisons are weighted. Leave it empty to use none.";
        canvas.note(area, text, theme::DIM);
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<JobRequest> {
        let matrix = arguments.first().map(|address| ImportanceMatrix::open(address.as_ref())).transpose()?;
        // A transformers model is checked against the matrix later, when a cast or comparison gives it llama.cpp's
        // names.
        if let Some(matrix) = matrix.as_ref().filter(|_| description::has_gguf_names(&self.0)) {
            matrix.require_fit(&self.0)?;
        }
        let job = Job::at_once("use the importance matrix", move |_| {
            Ok(JobOutcome::Importance(matrix.map(Arc::new)))
        });
        Ok(JobRequest::reading(job, 0))
    }
}
