//! The top row: which model this is, whether it is sound, and the screens.

use ratatui::layout::Rect;
use ratatui::text::Span;
use unicode_width::UnicodeWidthStr;

use super::action::{Action, Screen};
use super::app::App;
use super::canvas::{Canvas, Cut};
use super::theme;
use super::widgets::table::fitted;
use crate::human::counted;

pub fn draw(app: &App, canvas: &mut Canvas, mut row: Rect) {
    row.cut_left(1);
    let Some(model) = app.model() else {
        return canvas.line(row, Span::styled(env!("CARGO_PKG_NAME"), theme::KEY));
    };
    let number = |screen| if row.width >= 100 { format!("{} ", screen as u8 + 1) } else { String::new() };
    let tabs = Screen::ALL
        .map(|screen| (format!("{}{screen:?}", number(screen)), Action::Show(screen), screen == app.screen));
    let room = row.width.saturating_sub(30);
    canvas.tabs(&mut row, room, &tabs);
    if let (Screen::Compare, Some(compare)) = (app.screen, &app.compare) {
        let [a, b] = compare
            .comparison
            .sides
            .each_ref()
            .map(|side| fitted(&side.title, usize::from(row.width / 2).saturating_sub(4)));
        let sides = [
            ("A ".into(), theme::KEY),
            (a, theme::STRONG),
            ("  B ".into(), theme::SECOND.patch(theme::STRONG)),
            (b, theme::STRONG),
        ];
        return canvas.line(row, Vec::from(sides.map(|(text, style)| Span::styled(text, style))));
    }
    let errors = model.findings.problems.iter().filter(|problem| problem.is_error()).count();
    let trouble = match (errors, model.findings.problems.len()) {
        (_, 0) => "".into(),
        (0, warnings) => Span::styled(format!("! {}  ", counted(warnings, "warning")), theme::WARNING),
        _ => Span::styled(format!("✖ {}  ", counted(errors, "error")), theme::BAD),
    };
    let place = if app.models.len() > 1 {
        format!("{{{}/{}}} ", app.current + 1, app.models.len())
    } else {
        String::new()
    };
    let title = fitted(
        &model.checkpoint.title,
        usize::from(row.width).saturating_sub(trouble.width() + place.len() + 2),
    );
    let parts = [
        (Span::styled(place, theme::ACCENT), Action::StepModel(1)),
        (Span::styled(format!("{title}  "), theme::STRONG), Action::Open),
        (trouble, Action::Show(Screen::Check)),
    ];
    for (span, action) in parts {
        let area = row.cut_left(span.width() as u16);
        canvas.line(area, span);
        canvas.clickable(area, action);
    }
    let facts = (0..=model.facts.len()).rev().map(|count| model.facts[..count].join(" · "));
    let facts = facts.into_iter().find(|facts| facts.width() < row.width.into()).unwrap_or_default();
    canvas.line(row, Span::styled(facts, theme::DIM));
}
