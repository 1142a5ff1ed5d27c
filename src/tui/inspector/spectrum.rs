//! The leading singular values and the energy that each rank keeps, which show whether a matrix is of low rank.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::analysis::spectrum::{EnergyByRank, Matrix, as_matrix};
use crate::compute::control::Control;
use crate::display::human::significant;
use crate::engine::queries::{Singular, verified};
use crate::engine::{Answer, Query, Subject};
use crate::error::Result;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::widgets::bars;
use crate::tui::widgets::table::{Column, Table};

/// How many singular values are computed. It exceeds common adapter ranks, so that the drop after the rank shows.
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
    let energy = match canvas.ask(Energy(subject.clone())) {
        Answer::Ready(energy) => Option::clone(&energy),
        _ => None,
    };
    let rank_for = |share: f64| {
        let text = match energy.as_ref().map(|energy| energy.rank_for(share).ok_or(energy.known_ranks())) {
            Some(Ok(rank)) => format!("rank {rank} of {full_rank}"),
            Some(Err(known)) => format!("rank over {known} of {full_rank}"),
            None if found.frobenius == 0.0 => "rank 0".into(),
            None => "…".into(),
        };
        Span::styled(text, theme::STRONG)
    };
    let trust = if found.converged { theme::GOOD } else { theme::WARNING };
    let figures = [
        ("90 % of the energy", rank_for(0.9)),
        ("50 %", rank_for(0.5)),
        ("99 %", rank_for(0.99)),
        ("norm", Span::styled(significant(found.frobenius, 4), theme::STRONG)),
        ("stable rank", Span::raw(significant(found.stable_rank, 4))),
        ("values", Span::styled(found.accuracy(), trust)),
    ];
    area = canvas.figures(area, figures);
    if let Some(energy) = energy.filter(|_| area.height > 6) {
        area.cut_top(1);
        let rows = if area.height > 18 { 7 } else { 2 };
        draw_energy(canvas, area.cut_top(rows), &energy);
    }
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

/// Draws the energy that each doubling of the rank keeps, with bars above the figures where there is room.
fn draw_energy(canvas: &mut Canvas, mut area: Rect, energy: &EnergyByRank) {
    const WIDTH: u16 = 5;
    let mut labels = area.cut_left(7);
    canvas.line(labels.cut_bottom(1), Span::styled("rank", theme::DIM));
    canvas.line(labels.cut_bottom(1), Span::styled("keeps %", theme::DIM));
    let ranks: Vec<usize> =
        (0..).map(|power| 1 << power).take_while(|&rank| rank <= energy.known_ranks()).collect();
    // The lowest ranks are also in the table.
    for &rank in &ranks[ranks.len().saturating_sub((area.width / WIDTH).into())..] {
        let mut column = area.cut_left(WIDTH);
        canvas.line(column.cut_bottom(1), Line::styled(rank.to_string(), theme::DIM).right_aligned());
        canvas.line(
            column.cut_bottom(1),
            Line::from(format!("{:.0}", 100.0 * energy.at(rank))).right_aligned(),
        );
        (2..WIDTH).for_each(|x| bars::upright(canvas, column, x, energy.at(rank), theme::ACCENT));
    }
}

/// The query for the energy that each rank keeps. The answer is `None` for a matrix of zeros.
#[derive(Hash)]
struct Energy(Subject);

impl Query for Energy {
    type Answer = Option<EnergyByRank>;

    fn answer(&self, control: &Control) -> Result<Self::Answer> {
        let quiet = control.quiet();
        verified(&self.0.tensor, &quiet, |tensor| {
            Matrix::of(tensor, &quiet)?.map(|matrix| matrix.energy_by_rank(&quiet)).transpose()
        })
    }
}
