//! Draws a form: as many fields as leave room for the preview, and the command at its foot.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::Form;
use crate::display::human;
use crate::tui::dialogs::{command, paths};
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Pane};

/// The rows taken by the two horizontal rules and the command at its longest.
const CHROME_ROWS: u16 = 5;
const BORDER_ROWS: u16 = 2;
/// The number of fields that are shown however short the screen is.
const LEAST_FIELDS: usize = 6;
/// The most words of a command that are quoted for display. More would not fit, so the middle is dropped first.
const MOST_WORDS: usize = 200;

impl Form {
    pub fn height(&self) -> u16 {
        self.fields.len() as u16 + self.preview_rows + CHROME_ROWS + BORDER_ROWS
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let mut area = canvas.pane(area, Pane::Dialog, &self.title, &[]);
        self.draw_fields(canvas, &mut area);
        let rule = self.draw_command(canvas, &mut area);
        if let Some(refusal) = &self.refusal {
            canvas.note(area, refusal, theme::BAD);
        } else if self.completions.len() > 1 {
            let names = self.completions.iter().map(|path| paths::split(path.trim_end_matches('/')).1);
            canvas.note(area, &human::joined(names, "   "), theme::DIM);
        } else {
            match self.arguments() {
                Ok(arguments) => self.purpose.preview(canvas, area, arguments, self.scroll),
                Err(cause) => canvas.note(area, &cause.to_string(), theme::BAD),
            }
        }
        let PaneSize { rows, len, .. } = canvas.drawn.pane_sizes[Pane::Dialog as usize];
        if self.scroll.at + rows < len {
            canvas.line(rule, Line::styled(" PgDn more ─", theme::DIM).right_aligned());
        }
    }

    /// Draws the fields that fit, and under them a horizontal rule that names the fields out of view.
    fn draw_fields(&self, canvas: &mut Canvas, area: &mut Rect) {
        let shown = self.shown_fields();
        let room = usize::from(area.height.saturating_sub(self.preview_rows + CHROME_ROWS)).max(LEAST_FIELDS);
        let current = shown.iter().position(|&index| index == self.at).unwrap_or(0);
        let top = (current + 1).saturating_sub(room);
        let (in_view, below) = shown[top..].split_at(room.min(shown.len() - top));
        for &index in in_view {
            self.fields[index].draw(canvas, area.cut_top(1), index, index == self.at);
        }
        let mut row = area.cut_top(1);
        draw_rule(canvas, row);
        let (arrow, others) = if below.is_empty() { ('↑', &shown[..top]) } else { ('↓', below) };
        if let Some(&first) = others.first() {
            row.cut_left(1);
            let labels = human::joined(others.iter().map(|&index| self.fields[index].label()), ", ");
            let labels = human::truncate(&labels, row.width.saturating_sub(5).into());
            canvas.line(row, Span::styled(format!(" {arrow} {labels} "), theme::DIM));
            canvas.clickable(row, Action::Pick(first as u64));
        }
    }

    /// Draws the equivalent command at the bottom of `area`. Returns the row of the horizontal rule above it.
    fn draw_command(&self, canvas: &mut Canvas, area: &mut Rect) -> Rect {
        let (Some(mut words), Ok(arguments)) = (self.purpose.command(), self.arguments()) else {
            return Rect::ZERO;
        };
        words.extend(arguments);
        if words.len() > MOST_WORDS {
            words.drain(MOST_WORDS / 2..words.len() - MOST_WORDS / 2);
        }
        // On a short screen the preview needs the rows more.
        let most_half_rows = if area.height < self.preview_rows { 3 } else { 5 };
        let line = command::shell_line(&words);
        let line = format!("$ {}", human::shorten(&line, usize::from(area.width) * most_half_rows / 2));
        let rows = human::wrapped(&line, area.width.into()).count() as u16;
        canvas.note(area.cut_bottom(rows), &line, theme::DIM);
        let rule = area.cut_bottom(1);
        draw_rule(canvas, rule);
        rule
    }
}

fn draw_rule(canvas: &mut Canvas, row: Rect) {
    canvas.line(row, Line::styled("─".repeat(row.width.into()), theme::FRAME));
}
