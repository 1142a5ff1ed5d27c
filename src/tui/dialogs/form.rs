//! A dialog of fields, with a preview and the equivalent command. A [`Purpose`] gives it meaning.

use std::sync::Arc;

use crossterm::event::Event;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{command, paths};
use crate::control::Control;
use crate::engine::Ticket;
use crate::error::{Result, failure};
use crate::human;
use crate::tui::action::{Action, Motion, Pane};
use crate::tui::canvas::{Canvas, Cut, Extent};
use crate::tui::effect::{Errand, Job, Outcome};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::input::{self, Input};

pub trait Purpose: Send + Sync {
    /// The words before the fields' arguments, if a command does the same.
    fn command(&self) -> Option<Vec<String>>;

    /// Keeps other fields in step with the one that changed.
    fn adjust(&self, _fields: &mut [Field], _changed: usize) {}

    fn preview(&self, canvas: &mut Canvas, area: Rect, arguments: Vec<String>, scroll: Cursor);

    /// Plans the work, and fails with what the user should change. It runs in the background.
    fn prepare(&self, arguments: &[String], control: &Control) -> Result<Errand>;
}

pub enum Kind {
    Text,
    /// The flag is repeated for each word.
    Words,
    /// With paths to offer besides those on disk.
    Path(Vec<String>),
    /// Each a label and a value; an empty value leaves the flag out.
    Choice(Vec<(String, String)>),
}

pub struct Field {
    label: &'static str,
    /// Empty for a value that stands by itself.
    flag: &'static str,
    kind: Kind,
    input: Input,
    hint: &'static str,
    pub is_edited: bool,
}

impl Field {
    pub fn new(label: &'static str, flag: &'static str, kind: Kind, value: &str, hint: &'static str) -> Self {
        Self { label, flag, kind, input: value.into(), hint, is_edited: false }
    }

    pub fn choice(label: &'static str, flag: &'static str, choices: &[(&str, &str)], value: &str) -> Self {
        Self::new(
            label,
            flag,
            Kind::Choice(choices.iter().map(|&(label, value)| (label.into(), value.into())).collect()),
            value,
            "",
        )
    }

    pub fn value(&self) -> &str {
        self.input.value().trim()
    }

    pub fn set(&mut self, value: &str) {
        self.input = value.into();
    }

    fn arguments(&self) -> Result<Vec<String>> {
        let values = match self.kind {
            _ if self.value().is_empty() => Vec::new(),
            Kind::Words => {
                shlex::split(self.value()).ok_or_else(|| failure!("{}: a quote is not closed", self.label))?
            }
            Kind::Path(_) => vec![command::operand(&paths::expanded(self.value()))],
            Kind::Text | Kind::Choice(_) => vec![self.value().into()],
        };
        let flagged = |value: String| match self.flag {
            "" => vec![value],
            flag if value.starts_with('-') => vec![format!("{flag}={value}")],
            flag => vec![flag.into(), value],
        };
        Ok(values.into_iter().flat_map(flagged).collect())
    }
}

pub struct Form {
    title: String,
    purpose: Arc<dyn Purpose>,
    fields: Vec<Field>,
    at: usize,
    preview_rows: u16,
    scroll: Cursor,
    completions: Vec<String>,
    /// Why the last Enter did nothing.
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
        let (scroll, completions) = Default::default();
        let mut form = Self {
            title,
            purpose: Arc::new(purpose),
            fields,
            at: 0,
            preview_rows,
            scroll,
            completions,
            refusal: None,
            planning: None,
        };
        form.changed();
        form
    }

    pub fn height(&self) -> u16 {
        self.fields.len() as u16 + self.preview_rows + 7
    }

    fn arguments(&self) -> Result<Vec<String>> {
        Ok(self.fields.iter().map(Field::arguments).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn command_line(&self) -> Option<String> {
        Some(command::shell_line(&[self.purpose.command()?, self.arguments().ok()?].concat()))
    }

    /// The job that plans what the fields ask for. A change to a field cancels it.
    pub fn submit(&mut self, force: bool) -> Job {
        let (purpose, arguments) = (self.purpose.clone(), self.arguments());
        let job = Job::at_once("plan", move |control| {
            let mut arguments = arguments?;
            if force {
                arguments.push("--force".into());
            }
            Ok(Outcome::Planned(purpose.prepare(&arguments, control)?.into()))
        });
        self.planning = Some(job.ticket());
        job
    }

    pub fn is_planned_by(&self, ticket: &Ticket) -> bool {
        self.planning.as_ref() == Some(ticket)
    }

    pub fn stop_planning(&mut self) {
        if let Some(ticket) = self.planning.take() {
            ticket.cancel();
        }
    }

    /// Whether letters and the left and right arrows edit text.
    pub fn is_typing(&self) -> bool {
        !matches!(self.fields[self.at].kind, Kind::Choice(_))
    }

    pub fn edit(&mut self, event: &Event) {
        if self.is_typing() && input::edit(&mut self.fields[self.at].input, event) {
            self.fields[self.at].is_edited = true;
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

    pub fn apply(&mut self, action: Action, extent: Extent) {
        let (count, before) = (self.fields.len(), self.at);
        match action {
            Action::Complete if self.complete() => return,
            Action::Move(Motion::Down) | Action::Complete => self.at = (self.at + 1) % count,
            Action::Move(Motion::Up) => self.at = (self.at + count - 1) % count,
            Action::Move(Motion::Left) => self.choose(|at, len| at + len - 1),
            Action::Move(Motion::Right) => self.choose(|at, _| at + 1),
            Action::Pick(field) => self.at = field as usize,
            Action::PickCell(field, choice) => {
                self.at = field;
                self.choose(|_, _| choice);
            }
            _ => self.scroll.scroll(action, extent.rows, extent.len),
        }
        if self.at != before {
            self.completions.clear();
        }
    }

    fn choose(&mut self, pick: impl Fn(usize, usize) -> usize) {
        let field = &mut self.fields[self.at];
        let Kind::Choice(choices) = &field.kind else { return };
        let at = choices.iter().position(|choice| choice.1 == field.value()).unwrap_or(0);
        field.input = choices[pick(at, choices.len()) % choices.len()].1.as_str().into();
        self.changed();
    }

    /// Extends a path as far as is certain, and then steps through the candidates.
    fn complete(&mut self) -> bool {
        let field = &mut self.fields[self.at];
        let Kind::Path(offered) = &field.kind else { return false };
        let typed = field.value().to_owned();
        let listed =
            self.completions.iter().position(|path| *path == typed).filter(|_| self.completions.len() > 1);
        if listed.is_none() {
            let is_offered = offered.contains(&typed);
            self.completions =
                offered.iter().filter(|path| is_offered || path.starts_with(&typed)).cloned().collect();
            self.completions
                .extend(paths::completions(&typed).into_iter().filter(|path| !offered.contains(path)));
        }
        let next = match (
            self.completions.iter().position(|path| *path == typed),
            paths::common_start(&self.completions),
        ) {
            _ if self.completions.iter().all(|path| *path == typed) => return false,
            (Some(at), _) => &self.completions[(at + 1) % self.completions.len()],
            (None, common) if common.len() > typed.len() => common,
            _ => &self.completions[0],
        };
        (field.input, field.is_edited) = (next.into(), true);
        self.changed();
        true
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let mut area = canvas.pane(area, Pane::Dialog, &self.title, &[]);
        for index in 0..self.fields.len() {
            self.draw_field(canvas, area.cut_top(1), index);
        }
        let rule = |canvas: &mut Canvas, row: Rect| {
            canvas.line(row, Line::styled("─".repeat(row.width.into()), theme::FRAME))
        };
        rule(canvas, area.cut_top(1));
        if let Some(line) = self.command_line() {
            let line = format!("$ {}", human::shorten(&line, usize::from(area.width) * 5 / 2));
            let rows = human::wrapped(&line, area.width.into()).count() as u16;
            canvas.paragraph(area.cut_bottom(rows), &line, theme::DIM);
            rule(canvas, area.cut_bottom(1));
        }
        if let Some(refusal) = &self.refusal {
            canvas.paragraph(area, refusal, theme::BAD);
        } else if self.completions.len() > 1 {
            let names = self.completions.iter().map(|path| paths::split(path.trim_end_matches('/')).1);
            canvas.paragraph(area, &human::joined(names, "   "), theme::DIM);
        } else {
            match self.arguments() {
                Ok(arguments) => self.purpose.preview(canvas, area, arguments, self.scroll),
                Err(cause) => canvas.note(area, &cause.to_string(), theme::BAD),
            }
        }
    }

    fn draw_field(&self, canvas: &mut Canvas, mut row: Rect, index: usize) {
        let (field, is_current) = (&self.fields[index], index == self.at);
        canvas.clickable(row, Action::Pick(index as u64));
        let label = format!("{} {}", if is_current { '▸' } else { ' ' }, field.label);
        canvas.line(row.cut_left(12), Span::styled(label, if is_current { theme::KEY } else { theme::DIM }));
        let Kind::Choice(choices) = &field.kind else {
            row.cut_left(1);
            return input::draw(canvas, row, &field.input, field.hint, is_current);
        };
        let chosen = choices.iter().position(|choice| choice.1 == field.value()).unwrap_or(0);
        let width = |choice: &(String, String)| choice.0.len() as u16 + 2;
        let fits_from = |&first: &usize| {
            choices[first..choices.len().min(chosen + 2)].iter().map(width).sum::<u16>() + 2 <= row.width
        };
        for (at, choice) in choices.iter().enumerate().skip((0..chosen).find(fits_from).unwrap_or(chosen)) {
            if width(choice) + 2 > row.width && at > chosen {
                return canvas.line(row, Span::styled(" …", theme::DIM));
            }
            let cell = row.cut_left(width(choice));
            canvas.line(
                cell,
                Span::styled(
                    format!(" {} ", choice.0),
                    if at == chosen { theme::cursor(is_current) } else { theme::DIM },
                ),
            );
            canvas.clickable(cell, Action::PickCell(index, at));
        }
    }
}
