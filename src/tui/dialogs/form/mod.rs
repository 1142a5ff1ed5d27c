//! A dialog of fields, with a preview and the equivalent command. A [`Purpose`] gives it meaning.

mod draw;
mod field;
mod marks;

use std::path::Path;
use std::sync::Arc;

use crossterm::event::Event;
use ratatui::layout::Rect;

pub use field::{Field, FieldKind, Fields};
pub use marks::Marks;

use super::{command, paths};
use crate::compute::control::Control;
use crate::engine::Ticket;
use crate::error::Result;
use crate::output::export::{ExportFormat, refuse_foreign_name};
use crate::output::names_a_folder;
use crate::tui::drawing::canvas::{Canvas, PaneSize};
use crate::tui::events::action::{Action, Motion};
use crate::tui::events::effect::{Job, JobKind, JobOutcome, JobRequest};
use crate::tui::widgets::cursor::Cursor;

pub trait Purpose: Send + Sync {
    /// Returns the words of the equivalent command that precede the fields' arguments, or `None` if there is none.
    fn command(&self) -> Option<Vec<String>>;

    /// Keeps other fields in step with the one that changed.
    fn adjust(&self, _fields: &mut [Field], _changed: usize) {}

    fn preview(&self, canvas: &mut Canvas, area: Rect, arguments: Vec<String>, scroll: Cursor);

    /// Plans the work, and fails with what the user should change. It runs in the background.
    fn prepare(&self, arguments: &[String], control: &Control) -> Result<JobRequest>;

    /// Returns the kind of the job that runs [`Self::prepare`].
    fn job_kind(&self) -> JobKind {
        JobKind::Answer
    }
}

/// Returns `arguments` with the output path replaced by a placeholder of the same kind, such as `*.gguf` or `*/`. Only
/// the kind affects what is written, so typing a name does not restart the preview.
pub fn with_placeholder_output(mut arguments: Vec<String>) -> Vec<String> {
    let place = arguments.iter().position(|word| word == "-o");
    if let Some(name) = place.and_then(|flag| arguments.get_mut(flag + 1)) {
        let path = Path::new(name);
        if names_a_folder(path) {
            *name = "*/".into();
        } else if refuse_foreign_name(path).is_ok() {
            *name =
                ExportFormat::of_path(path).map_or("*".into(), |format| format!("*.{}", format.extension()));
        }
    }
    arguments
}

pub struct Form {
    title: String,
    purpose: Arc<dyn Purpose>,
    fields: Vec<Field>,
    at: usize,
    preview_rows: u16,
    scroll: Cursor,
    completions: Vec<String>,
    /// The error from the last submission, which is shown in place of the preview.
    pub refusal: Option<String>,
    /// The job that the last Enter started.
    planning: Option<Ticket>,
}

impl Form {
    pub fn new(
        title: String,
        purpose: impl Purpose + 'static,
        fields: Vec<Field>,
        preview_rows: u16,
    ) -> Self {
        let mut form = Self {
            title,
            purpose: Arc::new(purpose),
            fields,
            at: 0,
            preview_rows,
            scroll: Cursor::default(),
            completions: Vec::new(),
            refusal: None,
            planning: None,
        };
        form.changed();
        form
    }

    fn arguments(&self) -> Result<Vec<String>> {
        Ok(self.fields.iter().map(Field::arguments).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Returns the arguments as they are run, with any placeholder for marked tensors expanded.
    fn full_arguments(&self) -> Result<Vec<String>> {
        let mut arguments = self.arguments()?;
        for marks in self.fields.iter().filter_map(|field| field.marks.as_ref()) {
            arguments = marks.spelled_out(&arguments);
        }
        Ok(arguments)
    }

    pub fn command_line(&self) -> Option<String> {
        Some(command::shell_line(&[self.purpose.command()?, self.full_arguments().ok()?].concat()))
    }

    pub fn has_command(&self) -> bool {
        self.purpose.command().is_some()
    }

    pub fn has_several_fields(&self) -> bool {
        self.shown_fields().len() > 1
    }

    pub fn is_on_path(&self) -> bool {
        matches!(self.fields[self.at].kind, FieldKind::Path(_))
    }

    /// Returns the indices of the fields that are not hidden.
    fn shown_fields(&self) -> Vec<usize> {
        (0..self.fields.len()).filter(|&index| !self.fields[index].is_hidden).collect()
    }

    /// Returns the job that plans what the fields ask for. A change to a field cancels it.
    pub fn submit(&mut self, force: bool) -> JobRequest {
        let purpose = self.purpose.clone();
        let arguments = self.full_arguments();
        let job = Job::at_once("plan", move |control| {
            let mut arguments = arguments?;
            if force {
                arguments.push("--force".into());
            }
            Ok(JobOutcome::Planned(purpose.prepare(&arguments, control)?.into()))
        });
        self.planning = Some(job.ticket());
        JobRequest { job, download: 0, job_kind: self.purpose.job_kind() }
    }

    pub fn is_planned_by(&self, ticket: &Ticket) -> bool {
        self.planning.as_ref() == Some(ticket)
    }

    pub fn stop_planning(&mut self) {
        if let Some(ticket) = self.planning.take() {
            ticket.cancel();
        }
    }

    /// Returns whether letters and the left and right arrows edit text.
    pub fn is_typing(&self) -> bool {
        !matches!(self.fields[self.at].kind, FieldKind::Choice(_))
    }

    pub fn edit(&mut self, event: &Event) {
        if self.is_typing() && self.fields[self.at].edit(event) {
            self.completions.clear();
            self.changed();
        }
    }

    fn changed(&mut self) {
        self.purpose.adjust(&mut self.fields, self.at);
        self.refusal = None;
        self.scroll = Cursor::default();
        self.stop_planning();
    }

    pub fn apply(&mut self, action: Action, pane_size: PaneSize) {
        let before = self.at;
        if action == Action::Complete && self.complete() {
            return;
        }
        match action {
            Action::Move(Motion::Down) | Action::Complete => self.step(1),
            Action::Move(Motion::Up) => self.step(-1),
            Action::Move(Motion::Left) => self.choose(|at, len| at + len - 1),
            Action::Move(Motion::Right) => self.choose(|at, _| at + 1),
            Action::Pick(field) => self.at = field as usize,
            Action::PickCell(field, choice) => {
                self.at = field;
                self.choose(|_, _| choice);
            }
            _ => self.scroll.scroll(action, pane_size.rows, pane_size.len),
        }
        if self.at != before {
            self.completions.clear();
        }
    }

    /// Moves the cursor `by` visible fields, wrapping around at both ends.
    fn step(&mut self, by: isize) {
        let shown = self.shown_fields();
        if let Some(place) = shown.iter().position(|&index| index == self.at) {
            self.at = shown[(place as isize + by).rem_euclid(shown.len() as isize) as usize];
        }
    }

    fn choose(&mut self, pick: impl Fn(usize, usize) -> usize) {
        if self.fields[self.at].choose(pick) {
            self.changed();
        }
    }

    /// Completes a path to the common prefix of its candidates, and on later calls steps through them. Returns false if
    /// there is nothing to complete.
    fn complete(&mut self) -> bool {
        let field = &mut self.fields[self.at];
        let FieldKind::Path(offered) = &field.kind else { return false };
        let typed = field.value().to_owned();
        let is_stepping = self.completions.len() > 1 && self.completions.contains(&typed);
        if !is_stepping {
            let is_offered = offered.contains(&typed);
            self.completions =
                offered.iter().filter(|path| is_offered || path.starts_with(&typed)).cloned().collect();
            self.completions
                .extend(paths::completions(&typed).into_iter().filter(|path| !offered.contains(path)));
        }
        if self.completions.iter().all(|path| *path == typed) {
            return false;
        }
        let common = paths::common_start(&self.completions);
        field.set(match self.completions.iter().position(|path| *path == typed) {
            Some(at) => &self.completions[(at + 1) % self.completions.len()],
            None if common.len() > typed.len() => common,
            None => &self.completions[0],
        });
        field.is_edited = true;
        self.changed();
        true
    }
}
