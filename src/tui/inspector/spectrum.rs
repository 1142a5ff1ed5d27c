//! The leading singular values, which show whether a matrix or a change is of low rank.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::analysis::spectrum::as_matrix;
use crate::engine::Subject;
use crate::engine::queries::Singular;
use crate::human::significant;
use crate::tui::canvas::{Canvas, Cut};
use crate::tui::theme;
use crate::tui::widgets::bars;
use crate::tui::widgets::table::{Column, Table};

/// Past the ranks of common adapters, so that their edge shows.
const VALUES: usize = 24;

const COLUMNS: [Column; 5] = [
    Column::number("k", 2, 1),
    Column::number("value", 9, 1),
    Column::number("±", 7, 3),
    Column::number("energy ≤ k", 10, 2),
    Column::text("", 8, 0),
];

pub fn draw(canvas: &mut Canvas, mut area: Rect, subject: &Subject) {
    let matrix = as_matrix(&subject.tensor);
    let full_rank = matrix.shape()[0].min(matrix.shape()[1]);
    if full_rank < 2 {
        return canvas.note(area, "A spectrum needs a matrix, and this is a vector.", theme::DIM);
    }
    let Some(found) = canvas.answer(area, Singular(subject.clone(), VALUES)) else { return };
    let stable_rank = format!("{} of {full_rank}", significant(found.stable_rank, 4));
    let trust = if found.converged { theme::GOOD } else { theme::WARNING };
    let figures = [
        ("stable rank", Span::styled(stable_rank, theme::STRONG)),
        ("norm", Span::styled(significant(found.frobenius, 4), theme::STRONG)),
        ("values", Span::styled(found.accuracy(), trust)),
    ];
    area = canvas.figures(area, figures);
    area.cut_top(1);
    let values = &found.singular_values;
    let len = values.len().min(area.height.saturating_sub(1).into());
    let table = Table { columns: &COLUMNS, len, cursor: None, sorted: None };
    table.draw(canvas, area, |row, column, width| match column {
        0 => Line::styled((row + 1).to_string(), theme::DIM),
        1 => significant(values[row], 4).into(),
        2 => {
            let style = if found.is_converged(row) { theme::DIM } else { theme::WARNING };
            Line::styled(significant(found.error_bounds[row], 1), style)
        }
        _ if found.frobenius == 0.0 => Line::default(),
        3 => {
            let energy: f64 = values[..=row].iter().map(|value| (value / found.frobenius).powi(2)).sum();
            format!("{:.1} %", energy * 100.0).into()
        }
        _ => Line::styled(bars::slim(values[row] / values[0], width), theme::ACCENT),
    });
}
