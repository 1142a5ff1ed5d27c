//! The rows that are nearest to one row of a matrix, with their tokens.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use crate::analysis::rows::{RowTable, nearest_rows};
use crate::analysis::spectrum::shape_as_matrix;
use crate::compute::control::Control;
use crate::display::human::{self, significant};
use crate::engine::queries::verified;
use crate::engine::{Query, Subject};
use crate::error::Result;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::widgets::bars;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table};

const LISTED: usize = 200;

/// The query for a row's nearest rows by cosine. The answer starts with the row itself.
#[derive(Hash)]
struct NearestRows(Subject, u64);

impl Query for NearestRows {
    type Answer = Vec<(u64, f64)>;

    fn answer(&self, control: &Control) -> Result<Self::Answer> {
        let Self(subject, row) = self;
        let others =
            verified(&subject.tensor, control, |tensor| nearest_rows(tensor, *row, LISTED, control))?;
        Ok([(*row, 1.0)].into_iter().chain(others).collect())
    }
}

pub fn draw(
    canvas: &mut Canvas,
    mut area: Rect,
    subject: &Subject,
    table: &RowTable,
    row: u64,
    cursor: Cursor,
) {
    let name = table.tokens.as_ref().and_then(|tokens| tokens.quoted(row as usize));
    let heading = vec![
        Span::styled("nearest to ", theme::DIM),
        Span::styled(name.map_or(format!("row {row}"), |name| format!("{name}, row {row}")), theme::STRONG),
        Span::styled("  Esc lists all rows", theme::DIM),
    ];
    canvas.line(area.cut_top(1 + u16::from(area.height >= 12)), heading);
    let Some(nearest) = canvas.answer(area, NearestRows(subject.clone(), row)) else { return };
    let columns = [
        Column::number("row", (table.rows().to_string().len() as u16).max(5), 1),
        Column::number("cosine", 7, 2),
        Column::number("norm", 9, 4),
        Column::text(if table.tokens.is_some() { "token" } else { "" }, 14, 0),
        Column::text("", 10, 3),
    ];
    let listing = Table { columns: &columns, len: nearest.len(), cursor: Some(cursor), sorted: None };
    listing.draw(canvas, area, |line, column, width| {
        let (row, cosine) = nearest[line];
        match column {
            0 => Line::styled(row.to_string(), theme::DIM),
            1 => format!("{cosine:.4}").into(),
            2 => significant(table.figures(table.main_measure())[row as usize], 4).into(),
            3 => token_cell(table, row, width).unwrap_or_default(),
            _ => Line::styled(bars::slim(cosine.max(0.0), width), theme::ACCENT),
        }
    });
    let (_, row_len) = shape_as_matrix(subject.tensor.shape());
    canvas.report_position(nearest.get(cursor.at).map(|(row, _)| row * row_len));
}

/// Returns the text that a row's token stands for, and then its stored spelling if that is another.
pub fn token_cell(table: &RowTable, row: u64, width: usize) -> Option<Line<'static>> {
    let tokens = table.tokens.as_ref()?;
    let (text, stored) = (tokens.text(row as usize)?, tokens.stored(row as usize)?);
    let mut line = Line::from(human::truncate(&tokens.quoted(row as usize)?, width).into_owned());
    // The spellings start in one column, and one that does not fit whole is left out.
    let start = (line.width() + 2).max(width / 2);
    if text != stored && start + stored.width() <= width {
        let gap = " ".repeat(start - line.width());
        line.push_span(Span::styled(format!("{gap}{stored}"), theme::DIM));
    }
    Some(line)
}
