//! Draws the whole screen from the state, and changes none of it.

mod footer;
mod header;

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::app::App;
use super::app::UiState;
use super::drawing::canvas::{Canvas, Cut};
use super::drawing::theme;
use super::events::action::Action;
use super::screens::screen::ScreenScope;
use super::workspace::staging;
use crate::checkpoint::edit::Change;
use crate::display::human;

pub fn draw(app: &App, canvas: &mut Canvas, mut area: Rect) {
    if area.width < 24 || area.height < 6 {
        return canvas.note(area, "Too small; q quits", theme::DIM);
    }
    let bottom = area.cut_bottom(1);
    header::draw(app.ui.as_ref(), canvas, area.cut_top(1));
    if let Some(ui) = &app.ui {
        draw_screen(ui, canvas, area);
    }
    for dialog in &app.dialogs {
        // What lies under a dialog takes no clicks and no typing.
        canvas.drawn.hotspots.clear();
        canvas.drawn.caret = None;
        canvas.fade(area);
        dialog.draw(canvas, area, &app.jobs);
    }
    canvas.leave_pane();
    footer::draw(app, canvas, bottom);
}

fn draw_screen(ui: &UiState, canvas: &mut Canvas, mut area: Rect) {
    let workspace = &ui.workspace;
    let stale = match ui.screen_info().scope {
        ScreenScope::Model => workspace.model().stale.as_ref(),
        ScreenScope::Comparison => workspace.compared.as_ref().and_then(|compared| compared.stale.as_ref()),
        // A step that changes is read again, or is marked unreadable in its own column.
        ScreenScope::Series => None,
    };
    if let Some(cause) = stale {
        let row = area.cut_top(1);
        canvas.line(row, vec![Span::styled(" Press r to reload. ", theme::BAD), cause.to_string().into()]);
        canvas.clickable(row, Action::Reload);
    }
    let pending = staging::pending(&workspace.model().checkpoint);
    if ui.screen_info().scope == ScreenScope::Model && !pending.is_empty() {
        draw_pending(pending, canvas, area.cut_top(1));
    }
    ui.screen().draw(&ui.context(), canvas, area);
}

/// Draws the changes that are staged, the latest first, and the keys that deal with them.
fn draw_pending(changes: &[Change], canvas: &mut Canvas, mut row: Rect) {
    for (key, word, action) in [("W", " write ", Action::WriteChanges), ("u", " undo  ", Action::Undo)] {
        let area = row.cut_right(word.len() as u16 + 1);
        canvas.line(area, vec![Span::styled(key, theme::KEY), Span::styled(word, theme::DIM)]);
        canvas.clickable(area, action);
    }
    let count = format!(" ● {} pending  ", human::counted(changes.len(), "change"));
    let room = usize::from(row.width).saturating_sub(count.chars().count() + 2);
    let latest = human::joined(changes.iter().rev().take(10), " · ");
    let latest = human::truncate(&human::printable(&latest), room).into_owned();
    canvas.line(
        row,
        vec![Span::styled(count, theme::WARNING.patch(theme::STRONG)), Span::styled(latest, theme::WARNING)],
    );
}
