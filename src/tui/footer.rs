//! The bottom row: a prompt, a message or the main keys, and the running job.

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::action::Action;
use super::app::{App, Prompt};
use super::canvas::{Canvas, Cut};
use super::dialogs::{Dialog, jobs};
use super::keymap::{self, Binding};
use super::theme;
use super::widgets::input;
use super::widgets::table::fitted;
use crate::human;
use crate::source::bytes_fetched;

pub fn draw(app: &App, canvas: &mut Canvas, mut row: Rect) {
    row.cut_left(1);
    let mut right = Vec::new();
    if let Some(job) = app.running_job() {
        right.extend([
            format!("  {} ", fitted(job.label(), usize::from(row.width / 4))).into(),
            jobs::status(job),
        ]);
        right.extend([Span::styled("  x", theme::KEY), Span::styled(" cancel ", theme::DIM)]);
    }
    if app.models.iter().any(|model| model.checkpoint.is_remote()) {
        right.push(Span::styled(format!("  {} fetched ", human::bytes(bytes_fetched())), theme::DIM));
    }
    let area = row.cut_right(right.iter().map(Span::width).sum::<usize>() as u16);
    canvas.line(area, right);
    canvas.clickable(area, Action::Jobs);
    match (&app.prompt, &app.message) {
        (Some(prompt), _) if app.dialogs.is_empty() => draw_prompt(canvas, row, prompt),
        (_, Some((message, style))) => {
            canvas.line(row, Span::styled(fitted(message, row.width.into()), *style))
        }
        _ => draw_hints(app, canvas, row),
    }
}

fn draw_prompt(canvas: &mut Canvas, mut row: Rect, prompt: &Prompt) {
    let (label, hint) = if prompt.is_index { ("go to ", "an index, such as 12,-1") } else { ("/", "") };
    canvas.line(row.cut_left(label.len() as u16), Span::styled(label, theme::KEY));
    let typed = row.cut_left(prompt.input.value().len().max(hint.len()).min(1000) as u16 + 3);
    input::draw(canvas, typed, &prompt.input, hint, true);
    canvas.line(row, Span::styled(prompt.complaint.as_deref().unwrap_or(""), theme::BAD));
}

/// As many as fit. Help always does, since it leads to the others.
fn draw_hints(app: &App, canvas: &mut Canvas, mut row: Rect) {
    let contexts = app.contexts();
    let key = |binding: &Binding| binding.keys.split(' ').next().unwrap_or("");
    let is_live = |binding: &&Binding| {
        !binding.hint.is_empty() && keymap::lookup(&contexts, key(binding)) == Some(binding.action)
    };
    let mut hints: Vec<(&str, &str, Action)> = keymap::bindings(&contexts)
        .filter(is_live)
        .map(|binding| (key(binding), binding.hint, binding.action))
        .collect();
    match app.dialogs.last() {
        Some(Dialog::Form(_)) => hints.extend([
            ("↑↓", "field", Action::Complete),
            ("←→", "choice", Action::Complete),
            ("Ctrl-Y", "copy the command", Action::Copy),
        ]),
        // On a narrow screen the header has no room for these keys.
        None if row.width < 100 => hints.insert(0, ("1-5", "screens", Action::Help)),
        Some(Dialog::Picker(_)) | None => {}
        Some(_) => hints.retain(|hint| hint.2 == Action::Back),
    }
    let mut seen = foldhash::HashSet::default();
    hints.retain(|hint| seen.insert(hint.0));
    let width =
        |(key, hint, _): &(&str, &str, Action)| (key.chars().count() + hint.chars().count() + 3) as u16;
    while hints.iter().map(width).sum::<u16>() > row.width
        && let Some(last) = hints.iter().rposition(|hint| !matches!(hint.2, Action::Help | Action::Quit))
    {
        hints.remove(last);
    }
    for hint in hints {
        let area = row.cut_left(width(&hint));
        canvas.line(
            area,
            vec![Span::styled(hint.0, theme::KEY), Span::styled(format!(" {}", hint.1), theme::DIM)],
        );
        canvas.clickable(area, hint.2);
    }
}
