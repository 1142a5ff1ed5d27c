//! What the cast in the dialog would give: its size and mix at once, and then its cost, from a sample.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::CastForm;
use super::mix_map::MixMap;
use crate::analysis::rounding::Loss;
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human::{self, significant};
use crate::engine::Query;
use crate::error::Result;
use crate::format::Format;
use crate::llama_cpp::Calibration;
use crate::output::cast::{self, CastGoal, CastOptions, Estimate, Sample};
use crate::output::{Plan, mix};
use crate::request::calibrate::CalibratedCast;
use crate::request::remedy::explained;
use crate::tui::dialogs::command;
use crate::tui::dialogs::form::{Marks, with_placeholder_output};
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::names;
use crate::tui::widgets::table::scrollbar;

/// The most tensors in the list of the largest errors.
const LISTED: usize = 100;

pub(super) fn draw(
    canvas: &mut Canvas,
    mut area: Rect,
    CastForm { checkpoint, marks, .. }: &CastForm,
    arguments: Vec<String>,
    scroll: Cursor,
) {
    if checkpoint.is_remote() && arguments.iter().any(|word| word == "--size") {
        let text = "The mix is chosen from samples of every tensor, which are fetched when you press Enter.";
        return canvas.note(area, text, theme::DIM);
    }
    // A preview follows every key, and would send each half-typed address to a server.
    let is_remote_input =
        |pair: &[String]| matches!(&*pair[0], "--like" | "--imatrix") && pair[1].contains("://");
    if arguments.windows(2).any(is_remote_input) {
        return canvas.note(area, "What is on a server is opened when you press Enter.", theme::DIM);
    }
    let plan_query =
        CastPlanQuery(checkpoint.clone(), marks.clone(), with_placeholder_output(arguments).into());
    let Some(outline) = canvas.answer(area, plan_query.clone()) else { return };
    canvas.line(area.cut_top(1), outline.headline.clone());
    let cost_row = area.cut_top(1);
    let estimate = canvas.answer(cost_row, EstimateQuery(plan_query, outline.clone()));

    let width = usize::from(area.width);
    let mut lines = Vec::new();
    let mut say = |text: &str, style: Style| {
        lines.extend(human::wrapped(&human::printable(text), width).map(|line| Line::styled(line, style)));
    };
    let sampled = &outline.sample.plan;
    if let Some(estimate) = &estimate {
        canvas.line(cost_row, cost(sampled, estimate));
        if let Some(refusal) = sampled.refusal(&estimate.losses) {
            say(&explained(&refusal), theme::BAD);
        }
        for note in sampled.notes_with(&estimate.losses) {
            say(&note, theme::WARNING);
        }
    }
    for note in &outline.notes {
        say(note, theme::WARNING);
    }
    lines.extend(outline.map.iter().flat_map(|map| map.lines(width)));
    lines.extend(outline.remarks.iter().map(|remark| Line::styled(remark.clone(), theme::DIM)));
    lines.extend(estimate.iter().flat_map(|estimate| largest_errors(sampled, estimate, width)));
    draw_scrolled(canvas, area, lines, scroll);
}

fn draw_scrolled(canvas: &mut Canvas, area: Rect, lines: Vec<Line>, scroll: Cursor) {
    let (rows, len) = (usize::from(area.height), lines.len());
    canvas.report(PaneSize { rows, len, ..PaneSize::default() });
    let top = scroll.at.min(len.saturating_sub(rows));
    for (row, line) in area.rows().zip(lines.into_iter().skip(top)) {
        canvas.line(row, line);
    }
    scrollbar(canvas, area, top, len);
}

/// Returns the line that states the estimated error. For a quantized model without an importance matrix it gives the
/// worst tensor instead of a total, because the total would rank mixes wrongly.
fn cost(sampled: &Plan, Estimate { losses, is_exact }: &Estimate) -> Line<'static> {
    let total = Loss::total(losses);
    let figures = if sampled.is_quantized() && total.weighted.is_none() {
        let largest = losses.iter().map(|loss| loss.error.rel_l2()).fold(0.0, f64::max);
        format!("the worst tensor has a relative error of {}", significant(largest, 2))
    } else {
        total.to_string()
    };
    let basis = if *is_exact { "Measured: " } else { "Estimate from samples: " };
    vec![Span::styled(basis, theme::DIM), figures.into()].into()
}

fn largest_errors(sampled: &Plan, estimate: &Estimate, width: usize) -> Vec<Line<'static>> {
    let mut rows: Vec<_> =
        sampled.pieces.iter().zip(&estimate.losses).filter(|(_, loss)| loss.error.differing > 0).collect();
    if rows.is_empty() {
        return Vec::new();
    }
    rows.sort_by(|(_, a), (_, b)| a.worst_first(b));
    let is_weighted = rows.iter().any(|(_, loss)| loss.weighted.is_some());
    let name_width = width.saturating_sub(32).min(60);
    let row = |name: &str, to: &str, error: &str, last: &str, style: Style| {
        Line::styled(format!("{name:name_width$} {to:8} {error:>10} {last:>10}"), style)
    };
    let last_heading = if is_weighted { "weighted" } else { "max error" };
    let mut lines =
        vec![Line::default(), row("largest error first", "to", "rel. error", last_heading, theme::DIM)];
    rows.truncate(LISTED);
    let names = names::distinctly(rows.iter().map(|(piece, _)| (&*piece.name, name_width)));
    for ((piece, loss), name) in rows.into_iter().zip(names) {
        let last = if is_weighted { loss.weighted_rel_l2() } else { Some(loss.error.max_abs) };
        let last = last.map_or(String::new(), |figure| significant(figure, 2));
        let style = if loss.misfits.overflow > 0 { theme::BAD } else { theme::PLAIN };
        lines.push(row(&name, piece.to(), &significant(loss.error.rel_l2(), 2), &last, style));
    }
    lines
}

#[derive(Clone, Hash)]
struct CastPlanQuery(Arc<Checkpoint>, Marks, Arc<[String]>);

/// The parts of a plan that the preview shows. The plan is not kept, as it may be as large as the model's header.
struct CastOutline {
    headline: Line<'static>,
    notes: Vec<String>,
    remarks: Vec<String>,
    map: Option<MixMap>,
    sample: Sample,
}

impl Query for CastPlanQuery {
    type Answer = CastOutline;
    // It depends on files that may change, such as an importance matrix.
    const IS_KEPT: bool = false;

    fn answer(&self, control: &Control) -> Result<CastOutline> {
        let Self(checkpoint, marks, arguments) = self;
        let mut arguments = marks.spelled_out(arguments);
        arguments.push("--dry-run".into());
        let arguments = command::parse::<CalibratedCast>(&arguments)?;
        let options = CastOptions { scans_values: false, ..arguments.cast.options()? };
        let calibration = arguments.calibration(checkpoint, control)?;
        let mut plan = cast::plan(checkpoint, &options, control)?;
        let note = |planned: Calibration| format!("shown as without calibration; {}", planned.disk_note());
        plan.notes.extend(calibration.map(note));
        control.check()?;
        let mut sizes = format!("{} → {}", human::bytes(checkpoint.file_bytes()), human::bytes(plan.bytes()));
        if matches!(options.goal, Some(CastGoal::Size(_))) {
            // Sizes are shown in powers of 1024, and mostly typed in powers of 1000.
            sizes += &format!(" ({} bytes)", human::grouped(plan.bytes()));
        }
        let headline = Line::from(vec![
            Span::styled(sizes, theme::STRONG),
            format!("  {:.2} bits/weight  ", plan.bits_per_weight()).into(),
            Span::styled(describe_output(&plan, checkpoint), theme::GOOD),
        ]);
        let map = plan.is_quantized().then(|| MixMap::of(&plan));
        // The map already shows the types, so keep only the lines that give a reason for a type.
        let conversions = if map.is_some() { plan.explained_conversions() } else { plan.conversions() };
        let remarks = recipe_summary(&plan, &options).into_iter().chain(conversions).collect();
        Ok(CastOutline { headline, remarks, map, sample: Sample::of(&plan), notes: plan.notes })
    }
}

fn describe_output(plan: &Plan, source: &Checkpoint) -> String {
    let mut facts = Vec::new();
    if source.format != Format::Gguf && plan.source().format == Format::Gguf {
        facts.push("runs in llama.cpp".into());
    }
    if plan.shards() > 1 {
        facts.push(human::counted(plan.shards(), "shard"));
    }
    let others = plan.paths().count().saturating_sub(plan.shards());
    if others > 0 {
        facts.push(format!("with {}", human::counted(others, "other file")));
    }
    facts.join(", ")
}

fn recipe_summary(plan: &Plan, options: &CastOptions) -> Option<String> {
    let Some(CastGoal::Named(name)) = &options.goal else { return None };
    let applies = !options.is_pure && options.tensors.is_empty() && mix::is_for_llama_cpp(plan.source());
    name.recipe.filter(|_| applies).map(|recipe| format!("{recipe} is {}", recipe.summary()))
}

/// The query for the error of a planned cast. Only the plan query is hashed, since it determines the outline.
struct EstimateQuery(CastPlanQuery, Arc<CastOutline>);

impl Hash for EstimateQuery {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl Query for EstimateQuery {
    type Answer = Estimate;
    const IS_KEPT: bool = false;

    fn answer(&self, control: &Control) -> Result<Estimate> {
        self.1.sample.estimate(control)
    }
}
