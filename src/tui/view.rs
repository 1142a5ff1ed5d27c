//! Draws the whole screen from the state, and changes none of it.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::action::{Action, Pane, Screen};
use super::app::App;
use super::canvas::{Canvas, Cut};
use super::{footer, header, theme};

/// From this width on, two panes stand side by side.
const WIDE: u16 = 110;

pub fn draw(app: &App, canvas: &mut Canvas, mut area: Rect) {
    if area.width < 24 || area.height < 6 {
        return canvas.note(area, "Too small; q quits", theme::DIM);
    }
    let bottom = area.cut_bottom(1);
    header::draw(app, canvas, area.cut_top(1));
    let body = area;
    let stale = match app.screen {
        Screen::Compare => app.compare.as_ref().and_then(|compare| compare.stale.as_ref()),
        _ => app.model().and_then(|model| model.stale.as_ref()),
    };
    if let Some(cause) = stale {
        let row = area.cut_top(1);
        canvas.line(row, vec![Span::styled(" Press r to reload. ", theme::BAD), cause.to_string().into()]);
        canvas.clickable(row, Action::Reload);
    }
    draw_screen(app, canvas, area);
    for dialog in &app.dialogs {
        (canvas.drawn.hotspots, canvas.drawn.caret) = Default::default();
        canvas.fade(body);
        dialog.draw(canvas, body, &app.jobs);
    }
    canvas.leave_pane();
    footer::draw(app, canvas, bottom);
}

fn draw_screen(app: &App, canvas: &mut Canvas, mut area: Rect) {
    match (app.screen, app.model(), &app.compare) {
        (_, None, _) => {}
        (Screen::Tensors, Some(model), _) => {
            let (list, detail) = panes(app, area, 53);
            list.inspect(|&list| model.list.draw(canvas, list));
            match (detail, app.target()) {
                (Some(detail), Some(target)) => app.inspector.draw(canvas, detail, &target),
                (Some(detail), None) => model.list.draw_group(canvas, detail),
                (None, _) => {}
            }
        }
        (Screen::Map, Some(model), _) => model.map.iter().for_each(|map| map.draw(canvas, area)),
        (Screen::Metadata, Some(model), _) => {
            let (keys, value) = panes(app, area, 50);
            keys.inspect(|&keys| model.metadata.draw_keys(canvas, keys));
            value.inspect(|&value| model.metadata.draw_value(canvas, value));
        }
        (Screen::Check, Some(model), _) => model.findings.draw(canvas, area, model.is_scanning()),
        (Screen::Compare, _, None) => {
            let mut area = canvas.pane(area, Pane::List, "Compare", &[]);
            area.cut_top(1);
            for (key, text) in [
                ("d", " compares this model with another, in any format."),
                ("=", " on two tensors in the list compares those two."),
            ] {
                canvas.line(area.cut_top(1), Line::from(vec![Span::styled(key, theme::KEY), text.into()]));
            }
        }
        (Screen::Compare, _, Some(compare)) if compare.stale.is_some() => {}
        (Screen::Compare, _, Some(compare)) => {
            area = compare.draw_verdict(canvas, area);
            let Some(target) = app.target() else { return compare.draw(canvas, area) };
            let (list, detail) = panes(app, area, 57);
            list.inspect(|&list| compare.draw(canvas, list));
            detail.inspect(|&detail| app.inspector.draw(canvas, detail, &target));
        }
    }
}

/// The list's room and the detail's. On a narrow screen they are stacked, until the detail has the focus.
fn panes(app: &App, mut area: Rect, percent: u16) -> (Option<Rect>, Option<Rect>) {
    let is_wide = area.width >= WIDE;
    match app.focus {
        Pane::Detail if app.is_enlarged || !is_wide => (None, Some(area)),
        _ if app.is_enlarged || area.height < 14 && !is_wide => (Some(area), None),
        _ if is_wide => (
            Some(area.cut_left((u32::from(area.width) * u32::from(percent) / 100).min(100) as u16)),
            Some(area),
        ),
        _ => (Some(area.cut_top(area.height * 9 / 20 + 1)), Some(area)),
    }
}
