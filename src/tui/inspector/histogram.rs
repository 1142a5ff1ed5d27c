//! A histogram with labelled axes, of one tensor or of two overlaid.

use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::analysis::census::Census;
use crate::analysis::histogram::{Histogram, full_range};
use crate::codec::{Element, Number};
use crate::display::human::{self, significant};
use crate::engine::queries::{Codes, Counts, Percentiles, StatisticsQuery, TensorSummary};
use crate::engine::{Answer, Subject};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme::{self, Colors};
use crate::tui::events::action::{Action, Motion};
use crate::tui::widgets::bars::{self, RISING};

/// The width of the labels on the count axis.
const MARGIN: u16 = 8;

#[derive(Default)]
pub struct HistogramView {
    is_logarithmic: bool,
    is_full: bool,
    /// The zoom level. Each step halves the range.
    zoom: i32,
    /// The horizontal offset, in widths of the range before zooming.
    pan: f64,
}

impl HistogramView {
    /// Resets zoom and pan. The scale and the choice of range stay, so that one tensor can be compared with the next.
    pub fn reset(&mut self) {
        self.zoom = 0;
        self.pan = 0.0;
    }

    pub fn apply(&mut self, action: Action) {
        let step = 0.125 / 2f64.powi(self.zoom);
        match action {
            Action::ToggleScale => self.is_logarithmic ^= true,
            Action::WholeRange => *self = Self { is_full: !self.is_full, zoom: 0, pan: 0.0, ..*self },
            Action::Zoom(by) => self.zoom = (self.zoom + by).clamp(-12, 24),
            Action::Move(Motion::Left) => self.pan -= step,
            Action::Move(Motion::Right) => self.pan += step,
            _ => {}
        }
    }

    fn range(&self, summaries: &[Arc<TensorSummary>]) -> Option<(f64, f64)> {
        let own = |summary: &Arc<TensorSummary>| {
            if self.is_full { full_range(&summary.moments) } else { summary.body }
        };
        let ranges = summaries.iter().filter(|summary| summary.moments.finite > 0).map(own);
        let (low, high) = ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        if self.zoom == 0 && self.pan == 0.0 {
            return Some((low, high));
        }
        // Zooming closes in on the mean, where the values are.
        let focus = summaries[0].moments.mean.clamp(low, high);
        let scale = 2f64.powi(-self.zoom);
        let edge = |edge: f64| focus + (edge - focus) * scale + (high - low) * self.pan;
        let (from, to) = (edge(low), edge(high));
        Some(if from < to && (to - from).is_finite() { (from, to) } else { (low, high) })
    }

    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect, subjects: &[&Subject], title: &str) {
        if area.height < 3 || area.width < MARGIN + 8 {
            return;
        }
        let Some(summaries) =
            ask_all(subjects, |&subject| canvas.answer(area, StatisticsQuery(subject.clone())))
        else {
            return;
        };
        let Some(range) = self.range(&summaries) else { return };
        let (range, bins) = binning(subjects, range, usize::from(area.width - MARGIN));
        let Some(counted) = ask_all(subjects, |subject| counts(canvas, area, subject, range, bins)) else {
            return;
        };

        let margin = area.cut_left(MARGIN);
        area.width -= area.width % bins as u16;
        let labels = area.cut_bottom(1);
        let rule = area.cut_bottom((area.height > 5).into());
        let tallest = counted.iter().flat_map(|found| &found.counts).copied().max().unwrap_or(0).max(1);
        self.draw_count_axis(canvas, Rect { height: area.height, ..margin }, tallest);
        self.draw_bars(canvas, area, &counted, tallest);
        draw_value_axis(canvas, rule, labels, range);
        draw_captions(canvas, area, title, &counted);
        if let [subject] = subjects
            && self.has_empty_corner(area, &counted[0], tallest)
            && let Some(values) = percentiles(canvas, subject, summaries[0].moments.finite)
        {
            draw_percentiles(canvas, area, &values);
        }
    }

    /// Returns the share of the height that a count takes.
    fn height(&self, count: u64, tallest: u64) -> f64 {
        if self.is_logarithmic {
            (count as f64).ln_1p() / (tallest as f64).ln_1p()
        } else {
            count as f64 / tallest as f64
        }
    }

    /// Returns whether the bars leave room for the percentiles at the top right.
    fn has_empty_corner(&self, area: Rect, histogram: &Histogram, tallest: u64) -> bool {
        const WIDTH: usize = 17;
        const HEIGHT: u16 = 4;
        let covered = (WIDTH * histogram.counts.len()).div_ceil(area.width.into());
        let highest = histogram.counts.iter().rev().take(covered).copied().max().unwrap_or(0);
        let rows = bars::eighths(self.height(highest, tallest), area.height).div_ceil(8) as u16;
        area.height > 2 * HEIGHT && rows + HEIGHT <= area.height
    }

    fn draw_bars(&self, canvas: &mut Canvas, area: Rect, counted: &[Arc<Histogram>], tallest: u64) {
        let wide = area.width / counted[0].counts.len() as u16;
        // Wide bars leave a gap between them.
        for x in (0..area.width).filter(|x| wide < 3 || x % wide != wide - 1) {
            let height = |found: &Arc<Histogram>| self.height(found.counts[usize::from(x / wide)], tallest);
            match counted {
                [a, b] => overlaid(canvas, area, x, [a, b].map(height)),
                _ => bars::upright(canvas, area, x, height(&counted[0]), theme::ACCENT),
            }
        }
    }

    fn draw_count_axis(&self, canvas: &mut Canvas, mut margin: Rect, tallest: u64) {
        margin.cut_right(1);
        let label = |text: String| Line::styled(text, theme::DIM).right_aligned();
        let middle = if self.is_logarithmic { (tallest as f64).sqrt() as u64 } else { tallest / 2 };
        if margin.height >= 7 && middle > 1 {
            canvas.line(Rect { y: margin.y + margin.height / 2, ..margin }, label(human::magnitude(middle)));
        }
        canvas.line(margin.cut_top(1), label(human::magnitude(tallest)));
        canvas.line(margin.cut_bottom(1), label(if self.is_logarithmic { "log" } else { "0" }.into()));
    }
}

/// Returns the range and the number of bins, at most `most`. For integer types, each bin covers the same number of
/// integers, and one if they fit.
fn binning(subjects: &[&Subject], (low, high): (f64, f64), most: usize) -> ((f64, f64), usize) {
    const WIDEST: f64 = 1e6;
    /// Near this magnitude, F64 can no longer put the bin edges halfway between integers.
    const LARGEST: f64 = 1e15;
    let is_integral = subjects.iter().all(|subject| subject.tensor.dtype().is_integral());
    if !is_integral || high - low >= WIDEST || high.abs() >= LARGEST {
        return ((low, high), most);
    }
    let count = (high.floor() - low.ceil()).max(0.0) as usize + 1;
    let each = count.div_ceil(most);
    let bins = count.div_ceil(each);
    let start = low.ceil() - 0.5;
    ((start, start + (bins * each) as f64), bins)
}

/// Returns the answer for each subject, once all have one. All are asked first, so that they run in parallel.
fn ask_all<T>(subjects: &[&Subject], ask: impl FnMut(&&Subject) -> Option<T>) -> Option<Vec<T>> {
    let answers: Vec<Option<T>> = subjects.iter().map(ask).collect();
    answers.into_iter().collect()
}

/// Returns the histogram of `subject`. It comes from a census of its codes where possible, so zooming reads nothing.
fn counts(
    canvas: &mut Canvas,
    area: Rect,
    subject: &Subject,
    range: (f64, f64),
    bins: usize,
) -> Option<Arc<Histogram>> {
    if !Census::suits(&subject.tensor) {
        return canvas.answer(area, Counts::new(subject, range, bins));
    }
    let census = canvas.answer(area, Codes(subject.clone()))?;
    Some(census.as_ref().as_ref()?.histogram(range, bins).into())
}

fn percentiles(canvas: &mut Canvas, subject: &Subject, finite: u64) -> Option<Vec<Number>> {
    if Census::suits(&subject.tensor) {
        let Answer::Ready(census) = canvas.ask(Codes(subject.clone())) else { return None };
        return Some(census.as_ref().as_ref()?.quantiles(&Percentiles::SHARES));
    }
    // Another pass would download a large tensor again.
    if finite == 0 || subject.tensor.remote_bytes() > 0 {
        return None;
    }
    let Answer::Ready(found) = canvas.ask(Percentiles(subject.clone(), finite)) else { return None };
    Some(found.to_vec())
}

/// Draws the percentiles under the title at the top right, a corner that a histogram of weights leaves empty.
fn draw_percentiles(canvas: &mut Canvas, mut area: Rect, values: &[Number]) {
    area.cut_top(1);
    for (label, value) in ["1 %", "median", "99 %"].into_iter().zip(values) {
        let figure = format!(" {:>9}", significant(value.to_f64(), 4));
        let line = Line::from(vec![Span::styled(label, theme::DIM), figure.into()]);
        canvas.line(area.cut_top(1), line.right_aligned());
    }
}

/// Draws column `x` of two overlaid histograms. The height that both reach is grey, and the excess of one is in that
/// side's colour.
fn overlaid(canvas: &mut Canvas, area: Rect, x: u16, shares: [f64; 2]) {
    let [a, b] = shares.map(|share| bars::eighths(share, area.height));
    let (taller, letter) = if a > b { (theme::ACCENT, 'a') } else { (theme::SECOND, 'b') };
    for row in 0..a.max(b).div_ceil(8) {
        let [low, high] = [a.min(b), a.max(b)].map(|height| height.saturating_sub(row * 8).min(8));
        let (glyph, style) = if low == high {
            (RISING[high], theme::DIM)
        } else if canvas.colors == Colors::None {
            (letter, taller)
        } else if high == 8 && low > 0 {
            (RISING[low], theme::DIM.bg(taller.fg.unwrap_or_default()))
        } else {
            (RISING[high], taller)
        };
        canvas.put(area.x + x, area.bottom() - 1 - row as u16, glyph, style);
    }
}

/// Draws the horizontal axis, with ticks at round numbers.
fn draw_value_axis(canvas: &mut Canvas, rule: Rect, labels: Rect, (low, high): (f64, f64)) {
    canvas.line(rule, Line::styled("─".repeat(rule.width.into()), theme::FRAME));
    let half_span = high / 2.0 - low / 2.0;
    let rough = half_span / f64::from(labels.width.max(22)) * 22.0;
    let power = 10f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0, 10.0]
        .map(|factor| factor * power)
        .into_iter()
        .find(|&step| step >= rough * 0.8)
        .unwrap_or(rough);
    let digits = ((low.abs().max(high.abs()) / step).log10().ceil() as usize + 1).clamp(2, 16);
    let mut free_from = labels.x;
    for value in (0..labels.width)
        .map(|tick| ((low / step).ceil() + f64::from(tick)) * step)
        .take_while(|&value| value <= high)
    {
        let x = labels.x
            + (((value / 2.0 - low / 2.0) / half_span * f64::from(labels.width)) as u16)
                .min(labels.width - 1);
        let text = significant(value, digits);
        let width = text.len() as u16;
        let start = x.saturating_sub(width / 2).min(labels.right().saturating_sub(width)).max(labels.x);
        if start >= free_from {
            canvas.line(Rect { x, width: 1, ..rule }, Span::styled("┬", theme::FRAME));
            canvas.line(
                Rect { x: start, width, ..labels }.intersection(labels),
                Span::styled(text, theme::DIM),
            );
            free_from = start + width + 1;
        }
    }
}

/// Draws the title, and how many values lie beyond each end.
fn draw_captions(canvas: &mut Canvas, mut area: Rect, title: &str, counted: &[Arc<Histogram>]) {
    let legend = match counted.len() {
        2 => vec![("  both  ", theme::DIM), ("more A  ", theme::ACCENT), ("more B", theme::SECOND)],
        _ => vec![(title, theme::STRONG)],
    };
    canvas.line(
        area,
        Line::from_iter(legend.into_iter().map(|(text, style)| Span::styled(text, style))).right_aligned(),
    );
    area.cut_top(area.height.saturating_sub(3) * 3 / 4 + u16::from(area.height > 2));
    let below = counted.iter().map(|side| side.below).sum();
    let above = counted.iter().map(|side| side.above).sum();
    let caption = |count: u64, text: String| {
        Line::from(Span::styled(if count > 0 { text } else { String::new() }, theme::DIM))
    };
    canvas.line(area, caption(below, format!("◂ {} below", human::magnitude(below))));
    canvas.line(area, caption(above, format!("{} above ▸", human::magnitude(above))).right_aligned());
}
