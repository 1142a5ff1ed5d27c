//! What the overview says of a compared pair.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Span;

use crate::analysis::compare::{Judgement, PairedBy};
use crate::analysis::moments::moments;
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::description::row_tokens;
use crate::display::human::{self, significant};
use crate::engine::Query;
use crate::error::Result;
use crate::tensor::{self, Tensor};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::inspector::target::{InspectedPair, SIDES};
use crate::tui::widgets::names::fitted;

/// The most new rows that are listed.
const NEW_ROWS: u64 = 8;

/// Draws the facts of a pair, the most important first, as a small screen shows five rows. Returns the rest of `area`.
pub fn facts(canvas: &mut Canvas, mut area: Rect, shown: &InspectedPair) -> Rect {
    let (comparison, pair) = (shown.comparison, &shown.comparison.pairs[shown.index]);
    for (side, style) in [(0, theme::ACCENT), (1, theme::SECOND)] {
        let mut line = vec![Span::styled(format!("{} ", SIDES[side]), style)];
        if let (Some(entry), Some(own)) = (comparison.entry(pair, side), &pair.sides[side]) {
            line.push(format!("{}  {}  ", entry.type_name(), human::shape(&entry.shape)).into());
            let room = usize::from(area.width).saturating_sub(line.iter().map(Span::width).sum());
            line.push(Span::styled(fitted(&own.name, room), theme::DIM));
        } else {
            line.push(Span::styled("does not have it", theme::DIM));
        }
        canvas.line(area.cut_top(1), line);
    }
    let outcome = comparison.outcome(shown.index);
    if let Some(note) = outcome.and_then(|outcome| outcome.note.as_ref()) {
        area = canvas.paragraph(area, note, theme::WARNING);
    }
    let how = match (pair.paired_by.filter(|&how| how != PairedBy::Name), pair.transform()) {
        (Some(how), Some(transform)) => format!("Paired {}: {transform}", how.phrase()),
        (Some(how), None) => format!("Paired {}", how.phrase()),
        (None, Some(transform)) => format!("Laid out to match: {transform}"),
        (None, None) => String::new(),
    };
    area = canvas.paragraph(area, &how, theme::PLAIN);
    match outcome.filter(|outcome| outcome.difference.is_some()) {
        Some(outcome) => figures(canvas, area, outcome),
        None => area,
    }
}

fn figures(canvas: &mut Canvas, area: Rect, outcome: &Judgement) -> Rect {
    let found = outcome.figures();
    let figures = [
        ("rel. error", found.relative),
        ("weighted", found.weighted),
        ("max", found.largest),
        ("rmse", found.rmse),
        ("cosine", found.cosine),
        ("differing", found.differing),
    ];
    let status = Span::styled(outcome.label(), if outcome.is_fault() { theme::WARNING } else { theme::GOOD });
    let known = figures.into_iter().filter(|(_, value)| !value.is_empty());
    let styled = known.map(|(label, value)| (label, Span::styled(value, theme::STRONG)));
    canvas.figures(area, std::iter::once(("status", status)).chain(styled))
}

/// The first rows that only one side has.
struct NewRows {
    checkpoint: Arc<Checkpoint>,
    entry: usize,
    first: u64,
    rows: Tensor,
}

struct NewRow {
    mean: f64,
    std: f64,
    token: Option<String>,
}

impl Hash for NewRows {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.checkpoint, self.entry, self.first).hash(state);
    }
}

impl Query for NewRows {
    type Answer = Vec<NewRow>;

    fn answer(&self, control: &Control) -> Result<Vec<NewRow>> {
        let tokens = row_tokens(&self.checkpoint, self.entry);
        let mut rows = Vec::new();
        for row in 0..self.rows.shape()[0].min(NEW_ROWS) {
            let found = moments(&self.rows.sliced(&[tensor::Span::index(row)]), control)?;
            let token = tokens.as_ref().and_then(|tokens| tokens.quoted((self.first + row) as usize));
            rows.push(NewRow { mean: found.mean, std: found.std, token });
        }
        self.rows.verify()?;
        Ok(rows)
    }
}

/// Lists the rows that a resized tensor has gained or lost, if there is room. Returns the rest of `area`.
pub fn new_rows(canvas: &mut Canvas, mut area: Rect, shown: &InspectedPair) -> Rect {
    let Some(resized) = shown.resized.as_ref().filter(|_| area.height >= 8) else { return area };
    let Some(side) = &shown.comparison.pairs[shown.index].sides[resized.longer] else { return area };
    let extra = resized.extra_rows();
    let listed = (extra.end - extra.start).min(NEW_ROWS).min(u64::from(area.height / 2) - 2);
    let mut list = area.cut_top(listed as u16 + 2);
    let heading = format!("Rows {} to {} are only in {}", extra.start, extra.end - 1, SIDES[resized.longer]);
    canvas.line(list.cut_top(1), Span::styled(heading, theme::STRONG));
    let query = NewRows {
        checkpoint: shown.comparison.sides[resized.longer].clone(),
        entry: side.entries[0],
        first: extra.start,
        rows: resized.extra.clone(),
    };
    let Some(rows) = canvas.answer(list, query) else { return area };
    for (index, row) in extra.zip(rows.iter().take(listed as usize)) {
        let figures = format!("  mean {:>9}  std {:>8}  ", significant(row.mean, 3), significant(row.std, 3));
        let token = Span::styled(row.token.clone().unwrap_or_default(), theme::ACCENT);
        canvas
            .line(list.cut_top(1), vec![Span::styled(index.to_string(), theme::DIM), figures.into(), token]);
    }
    area
}
