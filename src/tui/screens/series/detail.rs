//! One tensor through a series: its figures at a step, its curve, and its histogram over time.

use std::ffi::OsString;
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::grid::SeriesMeasure;
use super::state::SeriesGrid;
use super::view::{column_noun, draw_bar, filled_part, headings};
use crate::analysis::histogram::{body_range, histogram};
use crate::analysis::moments::moments;
use crate::analysis::series::{Progress, Series, SeriesTable, StepColumn};
use crate::compute::control::Control;
use crate::display::human::{self, significant};
use crate::display::palette;
use crate::engine::Query;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme::{self, Colors};
use crate::tui::events::action::Pane;
use crate::tui::widgets::bars;
use crate::tui::widgets::cursor::window;
use crate::tui::widgets::scale::Scale;
use crate::tui::widgets::table::fitted;

const AXIS_WIDTH: u16 = 9;
/// A remote tensor past this size is not fetched for a histogram.
const FREE_DOWNLOAD: u64 = 1 << 20;

impl SeriesGrid {
    pub fn draw_detail(&self, canvas: &mut Canvas, area: Rect) {
        let table = self.series.table();
        let row = self.current_row();
        let mut area = canvas.pane(area, Pane::Detail, row.map_or("", |row| &table.rows[row].name), &[]);
        let Some(column) = table.columns.get(self.column) else { return };
        canvas
            .line(area.cut_top(1), Span::styled(fitted(&column.step.name, area.width.into()), theme::STRONG));
        if let Some(cause) = column.trouble() {
            area = canvas.paragraph(area, cause, theme::WARNING);
        }
        let Some(row) = row else { return };
        area = canvas.figures(area, figures(column, row));
        if area.height < 8 {
            return;
        }
        area.cut_top(1);
        let curve = area.cut_top((area.height * 2 / 5).clamp(7, 12));
        self.draw_curve(&table, row, canvas, curve);
        area.cut_top(1);
        if area.height >= 5 {
            self.draw_histograms(&table, row, canvas, area);
        }
    }

    fn draw_curve(&self, table: &SeriesTable, row: usize, canvas: &mut Canvas, mut area: Rect) {
        let measure = self.layout.measure;
        let amount = |column: &StepColumn| {
            let figures = column.at(row)?;
            let is_flagged = figures.non_finite > 0 && measure != SeriesMeasure::NonFinite;
            if is_flagged { Some(f64::NAN) } else { measure.of(figures) }
        };
        let amounts: Vec<Option<f64>> = table.columns.iter().map(amount).collect();
        let scale = Scale::of(amounts.iter().flatten().copied()).map(Scale::starting_at_zero);
        let log = if scale.is_some_and(Scale::is_logarithmic) { ", on a log scale" } else { "" };
        canvas.line(area.cut_top(1), Span::styled(format!("{}{log}", measure.label()), theme::DIM));
        let mut foot = area.cut_bottom(1);
        let mut axis = area.cut_left(AXIS_WIDTH);
        foot.cut_left(AXIS_WIDTH);
        axis.cut_right(1);
        if let Some(scale) = scale {
            canvas
                .line(axis.cut_top(1), Line::styled(significant(scale.high, 3), theme::DIM).right_aligned());
            canvas.line(
                axis.cut_bottom(1),
                Line::styled(significant(scale.low, 3), theme::DIM).right_aligned(),
            );
        }
        let width = (usize::from(area.width) / amounts.len().max(1)).clamp(1, 8) as u16;
        let (at, fit) = (self.column as u64, u64::from(area.width / width));
        let shown = window(at, at.saturating_sub(fit / 2), fit, amounts.len() as u64);
        let shown = shown.start as usize..shown.end as usize;
        let headings = headings(&table.columns);
        if let [first, .., last] = &headings[shown.clone()] {
            let mut foot = foot.cut_left(width * shown.len() as u16);
            let half = usize::from(foot.width / 2).saturating_sub(1);
            canvas.line(foot.cut_left(foot.width / 2), Line::styled(fitted(first, half), theme::DIM));
            canvas.line(foot, Line::styled(fitted(last, half), theme::DIM).right_aligned());
        }
        for column in shown {
            let style = if column == self.column { theme::PLAIN } else { theme::ACCENT };
            draw_bar(canvas, filled_part(area.cut_left(width)), amounts[column], scale, style);
        }
    }

    fn draw_histograms(&self, table: &SeriesTable, row: usize, canvas: &mut Canvas, mut area: Rect) {
        canvas.line(
            area.cut_top(1),
            Span::styled(format!("histogram of each {}", column_noun(table)), theme::DIM),
        );
        let is_known = |&column: &usize| {
            table.columns[column].progress == Progress::Scanned && table.columns[column].at(row).is_some()
        };
        let known: Vec<usize> = (0..table.columns.len()).filter(is_known).collect();
        let columns = evenly(&known, usize::from(area.height) - 1);
        let steps = columns
            .iter()
            .map(|&column| (table.columns[column].step.address.clone(), table.own_name(column, row).into()));
        let bins = usize::from(area.width.saturating_sub(AXIS_WIDTH)).max(1);
        let Some(found) =
            canvas.answer(area, Histograms { series: self.series.clone(), steps: steps.collect(), bins })
        else {
            return;
        };
        let Some((low, high)) = found.range else { return };
        let headings = headings(&table.columns);
        for (&column, counts) in columns.iter().zip(&found.counts) {
            let mut line = area.cut_top(1);
            let style = if column == self.column { theme::KEY } else { theme::DIM };
            let label = format!("{} ", fitted(&headings[column], usize::from(AXIS_WIDTH) - 1));
            canvas.line(line.cut_left(AXIS_WIDTH), Line::styled(label, style).right_aligned());
            draw_counts(counts, canvas, line);
        }
        let mut foot = area.cut_top(1);
        foot.cut_left(AXIS_WIDTH);
        canvas.line(foot, Line::styled(format!("≤ {}", significant(low, 3)), theme::DIM));
        canvas.line(foot, Line::styled(format!("≥ {}", significant(high, 3)), theme::DIM).right_aligned());
    }
}

fn figures(column: &StepColumn, row: usize) -> Vec<(&'static str, Span<'static>)> {
    let Some(own) = column.at(row) else { return Vec::new() };
    let known = [
        ("change", own.change.map(|change| change.rel_l2())),
        ("weighted", own.weighted_change),
        ("norm", own.l2),
        ("largest", own.max_abs),
    ];
    let mut figures = Vec::new();
    for (label, value) in known {
        figures.extend(value.map(|value| (label, Span::styled(significant(value, 4), theme::STRONG))));
    }
    if own.non_finite > 0 {
        figures.push(("NaN or Inf", Span::styled(human::grouped(own.non_finite), theme::BAD)));
    }
    figures
}

fn draw_counts(counts: &[u64], canvas: &mut Canvas, line: Rect) {
    let tallest = counts.iter().copied().max().unwrap_or(0).max(1) as f64;
    for (x, &count) in (line.x..line.right()).zip(counts) {
        // The square root keeps thin tails visible.
        let share = (count as f64 / tallest).sqrt();
        let style = if canvas.colors == Colors::None {
            theme::PLAIN
        } else {
            theme::color(palette::sequential(share)).into()
        };
        canvas.put(x, line.y, bars::RISING[bars::eighths(share * 0.875, 1)], style);
    }
}

/// Returns at most `count` evenly spaced items of `all`, from its first to its last.
fn evenly(all: &[usize], count: usize) -> Vec<usize> {
    if all.len() <= count {
        return all.into();
    }
    (0..count).map(|at| all[at * (all.len() - 1) / (count - 1).max(1)]).collect()
}

/// The histograms of one tensor at several steps, over one range.
#[derive(Hash)]
struct Histograms {
    series: Arc<Series>,
    /// The address of each step, and the tensor's name in that step.
    steps: Vec<(OsString, String)>,
    bins: usize,
}

struct BinCounts {
    /// The range of the bins, or `None` if no step has a finite value.
    range: Option<(f64, f64)>,
    /// The counts of each step, empty if it cannot be read. Values outside the range count in the first and last bins.
    counts: Vec<Vec<u64>>,
}

impl Histograms {
    fn tensor(&self, (address, name): &(OsString, String)) -> Option<Tensor> {
        let checkpoint = self.series.open_as_measured(address).ok()?;
        let tensor = checkpoint.tensor(*checkpoint.named(name).first()?).ok()?;
        (tensor.remote_bytes() <= FREE_DOWNLOAD).then_some(tensor)
    }
}

impl Query for Histograms {
    type Answer = BinCounts;

    fn answer(&self, control: &Control) -> Result<BinCounts> {
        let mut tensors = Vec::new();
        let mut bodies = Vec::new();
        for step in &self.steps {
            control.check()?;
            let tensor = self.tensor(step);
            if let Some(tensor) = &tensor {
                let found = moments(tensor, control)?;
                if found.finite > 0 {
                    bodies.push(body_range(tensor, &found)?);
                }
            }
            tensors.push(tensor);
        }
        let Some(range) = shared_range(&bodies) else {
            return Ok(BinCounts { range: None, counts: Vec::new() });
        };
        let mut all = Vec::new();
        for tensor in tensors {
            let Some(tensor) = tensor else {
                all.push(Vec::new());
                continue;
            };
            let mut found = histogram(&tensor, range, self.bins, control)?;
            found.counts[0] += found.below;
            found.counts[self.bins - 1] += found.above;
            all.push(if tensor.verify().is_ok() { found.counts } else { Vec::new() });
        }
        Ok(BinCounts { range: Some(range), counts: all })
    }
}

/// Returns a range that covers all steps, except those over 8 times as wide as the median, which would flatten the
/// rest.
fn shared_range(bodies: &[(f64, f64)]) -> Option<(f64, f64)> {
    const BLOWN_UP: f64 = 8.0;
    let width = |(low, high): &(f64, f64)| high - low;
    let mut widths: Vec<f64> = bodies.iter().map(width).collect();
    widths.sort_by(f64::total_cmp);
    let usual = *widths.get(widths.len().saturating_sub(1) / 2)?;
    let kept = bodies.iter().filter(|body| width(body) <= usual * BLOWN_UP);
    kept.copied().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}
