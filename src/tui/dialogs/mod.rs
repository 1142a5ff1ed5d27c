//! What opens on top of a screen.

pub mod actions;
pub mod adapter;
pub mod cast;
pub mod command;
pub mod compare;
pub mod edit;
pub mod export;
pub mod extract;
pub mod form;
pub mod importance;
pub mod jobs;
pub mod measure;
mod paths;
pub mod picker;
pub mod report;
pub mod save;
pub mod series;

use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use super::drawing::canvas::{Canvas, Cut};
use super::drawing::theme;
use super::events::action::Pane;
use super::events::effect::JobRequest;
use super::widgets::cursor::Cursor;
use crate::display::human;
use crate::engine::Ticket;

pub enum Dialog {
    Actions(actions::ActionList),
    Picker(picker::Picker),
    Form(form::Form),
    Jobs(Cursor),
    Confirm(String, Confirmed),
    Notice { title: String, text: String, is_error: bool },
}

/// The action to take when the user confirms a question.
pub enum Confirmed {
    Quit,
    /// Closes a model that has pending changes.
    Close,
    Download(JobRequest),
    /// Submits the form below, with `--force`.
    Replace,
}

impl Dialog {
    pub fn draw(&self, canvas: &mut Canvas, screen: Rect, jobs: &[Ticket]) {
        match self {
            Self::Actions(list) => list.draw(canvas, centred(screen, 112, 34)),
            Self::Picker(picker) => picker.draw(canvas, centred(screen, 150, 48)),
            Self::Form(form) => form.draw(canvas, centred(screen, 104, form.height())),
            Self::Jobs(cursor) => jobs::draw(canvas, centred(screen, 100, 18), jobs, *cursor),
            Self::Confirm(question, _) => {
                message(canvas, screen, "Are you sure?", question, theme::WARNING, "y yes   n no")
            }
            Self::Notice { title, text, is_error } => message(
                canvas,
                screen,
                title,
                text,
                if *is_error { theme::BAD } else { theme::PLAIN },
                "Enter or Esc closes this",
            ),
        }
    }
}

fn centred(screen: Rect, width: u16, height: u16) -> Rect {
    screen.centered(Constraint::Max(width), Constraint::Max(height))
}

fn message(canvas: &mut Canvas, screen: Rect, title: &str, text: &str, style: Style, keys: &str) {
    let width = screen.width.min(76);
    let lines = human::wrapped(&human::printable_lines(text), width.saturating_sub(4).into())
        .take(100)
        .count() as u16;
    let mut area = canvas.pane(centred(screen, width, lines + 5), Pane::Dialog, title, &[]);
    area.cut_top(1);
    canvas.line(area.cut_bottom(1), Line::styled(keys, theme::DIM).right_aligned());
    canvas.paragraph(area, text, style);
}
