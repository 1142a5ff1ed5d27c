//! The bottom row: a prompt, a message or the main keys, and the running job.

use ratatui::layout::Rect;
use ratatui::text::Span;
use unicode_width::UnicodeWidthStr;

use crate::display::human;
use crate::source::bytes_fetched;
use crate::tui::app::{App, Prompt, Question};
use crate::tui::dialogs::form::Form;
use crate::tui::dialogs::{Dialog, jobs};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Motion, Pane};
use crate::tui::events::keymap;
use crate::tui::screens::screen::ScreenScope;
use crate::tui::widgets::input;
use crate::tui::widgets::table::fitted;

/// Below this width there is no room for what was downloaded beside a job.
const NARROW: u16 = 120;

struct Hint {
    key: &'static str,
    word: &'static str,
    action: Action,
}

impl Hint {
    fn width(&self) -> u16 {
        (self.key.width() + self.word.width() + 3) as u16
    }
}

pub fn draw(app: &App, canvas: &mut Canvas, mut row: Rect) {
    row.cut_left(1);
    draw_work(app, canvas, &mut row);
    match (&app.prompt, &app.message) {
        (Some(prompt), _) if app.dialogs.is_empty() => draw_prompt(canvas, row, prompt),
        (_, Some((message, style))) => {
            canvas.line(row, Span::styled(fitted(message, row.width.into()), *style))
        }
        _ => draw_hints(hints(app), canvas, row),
    }
}

/// Draws the running job and what was downloaded, cut from the right of `row`.
fn draw_work(app: &App, canvas: &mut Canvas, row: &mut Rect) {
    let mut spans = Vec::new();
    if let Some(job) = app.running_job() {
        spans.push(format!("  {} ", fitted(job.label(), usize::from(row.width / 4))).into());
        spans.push(jobs::status(job, usize::from(row.width / 2)));
        spans.extend([Span::styled("  x", theme::KEY), Span::styled(" cancel ", theme::DIM)]);
    }
    let mut models = app.ui.iter().flat_map(|ui| ui.workspace.models());
    if models.any(|model| model.checkpoint.is_remote()) && (spans.is_empty() || row.width >= NARROW) {
        spans.push(Span::styled(format!("  {} fetched ", human::bytes(bytes_fetched())), theme::DIM));
    }
    let area = row.cut_right(spans.iter().map(Span::width).sum::<usize>() as u16);
    canvas.line(area, spans);
    canvas.clickable(area, Action::Jobs);
}

fn draw_prompt(canvas: &mut Canvas, mut row: Rect, prompt: &Prompt) {
    let (label, hint) = match prompt.asks {
        Question::Search => ("/", ""),
        Question::Size => ("fit in ", "a size, such as 16GiB or 80G"),
        Question::Index => ("go to ", "an index, such as 12,-1"),
    };
    canvas.line(row.cut_left(label.len() as u16), Span::styled(label, theme::KEY));
    let typed = row.cut_left(prompt.input.value().len().max(hint.len()).min(1000) as u16 + 3);
    input::draw(canvas, typed, &prompt.input, hint, true);
    canvas.line(row, Span::styled(prompt.error_text.as_deref().unwrap_or(""), theme::BAD));
}

/// Returns the keys worth showing, most useful first.
fn hints(app: &App) -> Vec<Hint> {
    let sections = app.keys();
    let enter_moves_focus =
        app.active_pane() == Pane::List && app.ui.as_ref().is_some_and(|ui| ui.target().is_some());
    let mut hints = Vec::new();
    for binding in sections.iter().flat_map(|section| section.bindings) {
        let key = binding.first_key();
        let is_live = keymap::binding_of(&sections, key).is_some_and(|live| std::ptr::eq(live, binding));
        let only_moves_focus = binding.action == Action::Enter && enter_moves_focus;
        if is_live && !binding.hint.is_empty() && !only_moves_focus {
            hints.push(Hint { key, word: binding.hint, action: binding.action });
        }
    }
    if app.dialogs.is_empty() && shows_adapter(app) {
        offer_merge(&mut hints);
    }
    match app.dialogs.last() {
        Some(Dialog::Form(form)) => hints.extend(form_hints(form)),
        Some(Dialog::Picker(_) | Dialog::Actions(_)) | None => {}
        Some(Dialog::Jobs(_) | Dialog::Confirm(..) | Dialog::Notice { .. }) => {
            hints.retain(|hint| hint.action == Action::Back)
        }
    }
    hints
}

fn form_hints(form: &Form) -> Vec<Hint> {
    let mut hints = Vec::new();
    if form.has_several_fields() {
        hints.push(Hint { key: "↑↓", word: "field", action: Action::Move(Motion::Down) });
    }
    if !form.is_typing() {
        hints.push(Hint { key: "←→", word: "choice", action: Action::Move(Motion::Right) });
    }
    if form.is_on_path() {
        hints.push(Hint { key: "Tab", word: "complete", action: Action::Complete });
    }
    if form.has_command() {
        hints.push(Hint { key: "Ctrl-Y", word: "copy the command", action: Action::Copy });
    }
    hints
}

/// Puts the merge key first and removes the cast key, for a screen that shows an adapter.
fn offer_merge(hints: &mut Vec<Hint>) {
    hints.retain(|hint| hint.action != Action::Cast);
    hints.insert(0, Hint { key: "A", word: "merge", action: Action::Merge });
}

fn shows_adapter(app: &App) -> bool {
    let is_adapter_alone = app.ui.as_ref().is_some_and(|ui| {
        ui.screen_info().scope == ScreenScope::Model && ui.workspace.model().adapter_facts.is_some()
    });
    is_adapter_alone || app.shown_adapted_model().is_some()
}

/// Draws as many hints as fit. Help and quit are never dropped, since help leads to all other keys.
fn draw_hints(mut hints: Vec<Hint>, canvas: &mut Canvas, mut row: Rect) {
    while hints.iter().map(Hint::width).sum::<u16>() > row.width
        && let Some(last) = hints.iter().rposition(|hint| !matches!(hint.action, Action::Help | Action::Quit))
    {
        hints.remove(last);
    }
    for hint in hints {
        let area = row.cut_left(hint.width());
        canvas.line(
            area,
            vec![Span::styled(hint.key, theme::KEY), Span::styled(format!(" {}", hint.word), theme::DIM)],
        );
        canvas.clickable(area, hint.action);
    }
}
