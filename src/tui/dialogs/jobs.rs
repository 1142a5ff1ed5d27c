//! The jobs of this run, newest first, and how each ended.

use ratatui::layout::Rect;
use ratatui::text::Span;

use crate::display::human;
use crate::engine::{JobState, Ticket};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::Pane;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table, fitted};

pub fn status(ticket: &Ticket, width: usize) -> Span<'static> {
    if let Some(wait) = ticket.wait().filter(|_| !ticket.is_over()) {
        return Span::styled(human::truncate(&wait.to_string(), width).into_owned(), theme::WARNING);
    }
    match (ticket.state(), ticket.progress()) {
        (JobState::Running, Some((share, rate))) => Span::styled(progress(share, rate), theme::ACCENT),
        (JobState::Running, None) => Span::styled("working…", theme::ACCENT),
        (JobState::Waiting, _) => Span::styled("waiting", theme::DIM),
        (JobState::Done, _) => Span::styled("done", theme::GOOD),
        (JobState::Cancelled, _) => Span::styled("cancelled", theme::WARNING),
        (JobState::Failed(_), _) => Span::styled("failed", theme::BAD),
    }
}

fn progress(share: f64, bytes_per_second: u64) -> String {
    const WIDTH: usize = 10;
    let done = ((share * WIDTH as f64) as usize).min(WIDTH);
    let bar = "█".repeat(done) + &"░".repeat(WIDTH - done);
    format!("{bar} {:3.0} %  {}/s", share * 100.0, human::bytes(bytes_per_second))
}

pub fn draw(canvas: &mut Canvas, area: Rect, jobs: &[Ticket], cursor: Cursor) {
    let mut area = canvas.pane(area, Pane::Dialog, "Jobs · x cancels", &[]);
    match jobs.get(cursor.at).map(Ticket::state) {
        None => return canvas.note(area, "No job has run yet.", theme::DIM),
        Some(JobState::Failed(cause)) => canvas.note(area.cut_bottom(4), &cause, theme::BAD),
        Some(_) => {}
    }
    let table = Table {
        columns: &[Column::text("job", 20, 0), Column::text("state", 30, 1)],
        len: jobs.len(),
        cursor: Some(cursor),
        sorted: None,
    };
    table.draw(canvas, area, |row, column, width| {
        if column == 0 { fitted(jobs[row].label(), width).into() } else { status(&jobs[row], width).into() }
    });
}
