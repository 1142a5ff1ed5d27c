//! The top row: what the screen is about, its errors or warnings, and the tabs of the screens.

use ratatui::layout::Rect;
use ratatui::text::Span;
use unicode_width::UnicodeWidthStr;

use crate::analysis::compare::Comparison;
use crate::analysis::series::Series;
use crate::display::human::{counted, without_shared_ends};
use crate::format::Problem;
use crate::tui::app::UiState;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::Action;
use crate::tui::screens;
use crate::tui::screens::screen::{ScreenInfo, ScreenScope};
use crate::tui::widgets::table::fitted;
use crate::tui::workspace::{Compared, Workspace};

/// Columns that the tabs leave for the title.
const LEAST_TITLE: u16 = 27;

pub fn draw(ui: Option<&UiState>, canvas: &mut Canvas, mut row: Rect) {
    row.cut_left(1);
    let Some(ui) = ui else {
        return canvas.line(row, Span::styled(env!("CARGO_PKG_NAME"), theme::KEY));
    };
    draw_tabs(ui, canvas, &mut row);
    let workspace = &ui.workspace;
    match (ui.screen_info().scope, &workspace.compared, &workspace.followed) {
        (ScreenScope::Comparison, Some(compared), _) => draw_sides(compared, canvas, row),
        (ScreenScope::Series, _, Some(followed)) => draw_series(&followed.series, canvas, row),
        _ => draw_model(workspace, canvas, row),
    }
}

fn draw_series(series: &Series, canvas: &mut Canvas, mut row: Rect) {
    if let Some(title) = series.title() {
        let title = format!("{}/  ", fitted(&title, usize::from(row.width / 2)));
        canvas.line(row.cut_left(title.width() as u16), Span::styled(title, theme::STRONG));
    }
    let table = series.table();
    let is_run = table.columns.iter().any(|column| column.step.number.is_some());
    let mut facts = vec![counted(table.columns.len(), if is_run { "checkpoint" } else { "model" })];
    let spoiled = table.columns.iter().filter(|column| column.trouble().is_some()).count();
    if spoiled > 0 {
        facts.push(format!("{spoiled} unreadable"));
    }
    facts.push(counted(table.rows.len(), "tensor"));
    draw_facts(&facts, canvas, row);
}

/// Draws a tab for each screen, with its key and as much of its name as fits.
fn draw_tabs(ui: &UiState, canvas: &mut Canvas, row: &mut Rect) {
    let tab = |(place, screen): (usize, &&ScreenInfo)| {
        (format!("{} {}", place + 1, screen.name), Action::Show(place), place == ui.shown())
    };
    let tabs: Vec<_> = screens::ALL.iter().enumerate().map(tab).collect();
    canvas.tabs(row, row.width.saturating_sub(LEAST_TITLE.max(row.width / 3)), &tabs);
}

/// Returns titles that tell the two sides apart: their models, or their tensors if two were chosen by hand.
fn side_titles(comparison: &Comparison) -> [String; 2] {
    let [a, b] = &comparison.sides;
    [0, 1].map(|side| {
        let model = &comparison.sides[side];
        let chosen = comparison.pairs.first().filter(|_| comparison.is_chosen_by_hand);
        match chosen.and_then(|pair| comparison.entry(pair, side)) {
            Some(entry) if a.id == b.id => entry.name.to_string(),
            Some(entry) => format!("{} {}", model.title, entry.name),
            None if a.title == b.title => model.address().display().to_string(),
            None => model.title.clone(),
        }
    })
}

fn draw_sides(compared: &Compared, canvas: &mut Canvas, row: Rect) {
    let titles = side_titles(&compared.comparison);
    let [mut a, mut b] = titles.each_ref().map(String::as_str);
    let room = usize::from(row.width).saturating_sub(7);
    // Cutting the middle of two long titles would leave only what they share.
    if a.width() + b.width() > room
        && a != b
        && let [own_a, own_b] = without_shared_ends(&[a, b])[..]
    {
        [a, b] = [own_a, own_b];
    }
    // A short title leaves its share to the other.
    let a = fitted(a, room.saturating_sub(b.width()).max(room / 2));
    let b = fitted(b, room.saturating_sub(a.width()));
    let spans = vec![
        Span::styled("A ", theme::KEY),
        Span::styled(a, theme::STRONG),
        Span::styled("  B ", theme::SECOND.patch(theme::STRONG)),
        Span::styled(b, theme::STRONG),
    ];
    canvas.line(row, spans);
}

fn draw_model(workspace: &Workspace, canvas: &mut Canvas, mut row: Rect) {
    let model = workspace.model();
    let (place, count) = match workspace.place_in_series() {
        Some((series, column)) => (column, series.table().columns.len()),
        None => (workspace.place(), workspace.models().len()),
    };
    let place = if count > 1 { format!("{{{}/{count}}} ", place + 1) } else { String::new() };
    let trouble = trouble(&model.problems);
    let room = usize::from(row.width).saturating_sub(trouble.width() + place.len() + 2);
    let parts = [
        (Span::styled(place, theme::ACCENT), Action::StepModel(1)),
        (Span::styled(format!("{}  ", fitted(&model.checkpoint.title, room)), theme::STRONG), Action::Open),
        (trouble, Action::Show(screens::CHECK)),
    ];
    for (span, action) in parts {
        let area = row.cut_left(span.width() as u16);
        canvas.line(area, span);
        canvas.clickable(area, action);
    }
    draw_facts(&model.facts, canvas, row);
}

/// Draws as many whole facts as fit.
fn draw_facts(facts: &[String], canvas: &mut Canvas, row: Rect) {
    let mut shorter_and_shorter = (0..=facts.len()).rev().map(|count| facts[..count].join(" · "));
    let fitting = shorter_and_shorter.find(|text| text.width() < row.width.into());
    canvas.line(row, Span::styled(fitting.unwrap_or_default(), theme::DIM));
}

fn trouble(problems: &[Problem]) -> Span<'static> {
    let errors = problems.iter().filter(|problem| problem.is_error()).count();
    if errors > 0 {
        Span::styled(format!("✖ {}  ", counted(errors, "error")), theme::BAD)
    } else if !problems.is_empty() {
        Span::styled(format!("! {}  ", counted(problems.len(), "warning")), theme::WARNING)
    } else {
        Span::default()
    }
}
