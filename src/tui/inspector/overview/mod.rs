//! The first tab: what a tensor is, its statistics, its histogram and its corner.

mod pair;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::grid;
use super::histogram::HistogramView;
use super::target::{SIDES, Target};
use crate::analysis::moments::Moments;
use crate::display::human::{self, significant};
use crate::engine::Subject;
use crate::engine::queries::StatisticsQuery;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::Action;
use crate::tui::widgets::names::fitted;

/// Draws the name if `with_name` is set, and the tabs for the sides of a pair. Returns the rest of `area`.
pub fn heading(canvas: &mut Canvas, mut area: Rect, target: &Target, with_name: bool) -> Rect {
    let side = target.pair.as_ref().map(|pair| pair.side);
    let mut row = area.cut_top((with_name || side.is_some()).into());
    if let Some(side) = side {
        canvas.tabs(
            &mut row,
            u16::MAX,
            &[0, 1, 2].map(|at| (SIDES[at].into(), Action::NextSide, at == side)),
        );
    }
    if with_name {
        canvas.line(row, Span::styled(fitted(target.name, row.width.into()), theme::STRONG));
    }
    area
}

/// Draws the facts from the header, such as type, shape and size. Returns the rest of `area`.
pub fn facts(canvas: &mut Canvas, mut area: Rect, target: &Target, with_name: bool) -> Rect {
    if let Some(pair) = &target.pair {
        return pair::facts(canvas, area, pair);
    }
    let (entry, checkpoint) = (target.entry, target.checkpoint);
    // On a low screen one row must do.
    let is_cramped = area.height < 14;
    let mut line =
        vec![Span::styled(entry.type_name(), theme::KEY), format!("  {}", human::shape(&entry.shape)).into()];
    if with_name {
        let room = usize::from(area.width).saturating_sub(if is_cramped { 24 } else { 0 });
        let name = Span::styled(fitted(target.name, room) + "  ", theme::STRONG);
        if is_cramped { line.insert(0, name) } else { canvas.line(area.cut_top(1), name) }
    }
    let (values, bits) = (human::counted(entry.elements(), "value"), significant(entry.bits_per_weight(), 3));
    line.extend((!is_cramped).then(|| Span::styled(format!("  {values} of {bits} bits"), theme::DIM)));
    // The row under the list's cursor says the same.
    if !is_cramped || canvas.is_focused() {
        canvas.line(area.cut_top(1), line);
    }
    let reversed: Vec<u64> = entry.shape.iter().rev().copied().collect();
    let figures = [
        Some(("size", human::bytes(entry.bytes))),
        entry.boxes().is_none().then(|| ("offset", format!("{:#x}", entry.offset))),
        (checkpoint.format.follows_ggml()).then(|| ("ne", human::index(&reversed))),
        (checkpoint.files.len() > 1).then(|| ("in", checkpoint.whereabouts(entry).into())),
    ];
    if !is_cramped {
        area =
            canvas.figures(area, figures.into_iter().flatten().map(|(label, value)| (label, value.into())));
    }
    if let Some(alias) = &entry.alias {
        area = canvas.paragraph(area, &format!("{} {alias}", checkpoint.format.alias_label()), theme::DIM);
    }
    if !entry.parts().is_empty() {
        let parts = entry.parts().iter().map(|part| part.name.rsplit('.').next().unwrap_or(""));
        area = canvas.paragraph(
            area,
            &format!("Stored as {}; R lists the parts.", human::joined(parts, ", ")),
            theme::DIM,
        );
    }
    for problem in target.problems.iter().take(3) {
        let style = if problem.is_error() { theme::BAD } else { theme::WARNING };
        area = canvas.paragraph(area, &format!("{}: {}", problem.code, problem.message), style);
    }
    area
}

pub fn draw(
    canvas: &mut Canvas,
    mut area: Rect,
    target: &Target,
    subject: &Subject,
    histogram: &HistogramView,
) {
    let is_roomy = area.height >= 16;
    area.cut_top(is_roomy.into());
    if let Some([a, b, difference]) = target.sides() {
        if let Some(pair) = &target.pair {
            area = pair::new_rows(canvas, area, pair);
        }
        if area.height >= 12 {
            let both = area.cut_top(area.height / 2);
            area.cut_top(1);
            histogram.draw(canvas, both, &[a, b], "");
        }
        return histogram.draw(canvas, area, &[difference], "A−B");
    }
    if subject.tensor.len() == 1 {
        let line = grid::exact(canvas, target, subject, 0);
        return canvas.line(area, line);
    }
    let corner_rows = grid::corner_height(subject, area.width).min((area.height / 3).max(3));
    if area.height >= 8 {
        grid::corner(canvas, area.cut_bottom(corner_rows), target, subject);
        area.cut_bottom(is_roomy.into());
    }
    let Some(summary) = canvas.answer(area, StatisticsQuery(subject.clone())) else { return };
    area = statistics(canvas, area, &summary.moments);
    area.cut_top(is_roomy.into());
    match summary.moments {
        Moments { finite: 2.., min, max, .. } if min == max => {
            canvas.note(area, "All finite values are the same.", theme::DIM)
        }
        Moments { finite: 2.., .. } => histogram.draw(canvas, area, &[subject], ""),
        _ => {}
    }
}

fn statistics(canvas: &mut Canvas, area: Rect, found: &Moments) -> Rect {
    let spread = [("min", found.min), ("max", found.max), ("mean", found.mean), ("std", found.std)];
    let spread = spread.map(|(label, value)| {
        (label, Span::styled(significant(value, if label == "mean" { 3 } else { 4 }), theme::STRONG))
    });
    let zeros = ("zeros", Span::styled(human::percent(found.zeros, found.elements()), theme::STRONG));
    let faults = [("NaN", found.nan), ("infinite", found.inf)].into_iter().filter(|fault| fault.1 > 0);
    let faults = faults.map(|(label, count)| (label, Span::styled(human::grouped(count), theme::BAD)));
    let mut area =
        canvas.figures(area, spread.into_iter().filter(|_| found.finite > 0).chain([zeros]).chain(faults));
    if found.finite == 0 {
        canvas.line(area.cut_top(1), Line::styled("No value is finite.", theme::BAD));
    }
    area
}
