//! Draws the whole screen from the state, and changes none of it.

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::action::Action;
use super::app::App;
use super::canvas::{Canvas, Cut};
use super::desk::Desk;
use super::screen::Scope;
use super::{footer, header, theme};

pub fn draw(app: &App, canvas: &mut Canvas, mut area: Rect) {
    if area.width < 24 || area.height < 6 {
        return canvas.note(area, "Too small; q quits", theme::DIM);
    }
    let bottom = area.cut_bottom(1);
    header::draw(app.desk.as_ref(), canvas, area.cut_top(1));
    if let Some(desk) = &app.desk {
        draw_desk(desk, canvas, area);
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

fn draw_desk(desk: &Desk, canvas: &mut Canvas, mut area: Rect) {
    let workspace = &desk.workspace;
    let stale = match desk.listing().scope {
        Scope::Model => workspace.model().stale.as_ref(),
        Scope::Comparison => workspace.compared.as_ref().and_then(|compared| compared.stale.as_ref()),
    };
    if let Some(cause) = stale {
        let row = area.cut_top(1);
        canvas.line(row, vec![Span::styled(" Press r to reload. ", theme::BAD), cause.to_string().into()]);
        canvas.clickable(row, Action::Reload);
    }
    desk.screen().draw(&desk.scene(), canvas, area);
}
