//! The settings and the metadata that differ, with A beside B.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::{Modifier, Style};
use ratatui::text::Span;

use crate::analysis::compare::Comparison;
use crate::analysis::compare::metadata::{ChangeRow, KeyDifference, changed_part};
use crate::display::human;
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{fitted, scrollbar};

/// The most changed items of one array that are listed.
const ITEMS: usize = 200;

enum SettingsItem {
    Heading(&'static str, Style),
    /// A key and one row of its change. The key is empty on all but the first row of a change.
    Row(String, ChangeRow),
}

#[derive(Default)]
pub struct SettingsView {
    items: Vec<SettingsItem>,
    /// How many settings and keys differed when the items were made. Some arrive only once side files are read.
    changes: Option<usize>,
    pub scroll: Cursor,
}

impl SettingsView {
    pub fn refresh(&mut self, comparison: &Comparison) {
        let settings = comparison.settings();
        let changes = settings.len() + comparison.metadata().count();
        if self.changes.replace(changes) == Some(changes) {
            return;
        }
        self.items.clear();
        let heading = SettingsItem::Heading("Settings that change what the model computes", theme::WARNING);
        self.add(heading, settings.iter());
        self.add(
            SettingsItem::Heading("Metadata, which is no part of the verdict", theme::DIM),
            comparison.other_metadata(),
        );
    }

    fn add<'a>(&mut self, heading: SettingsItem, changes: impl Iterator<Item = &'a KeyDifference>) {
        let mut heading = Some(heading);
        for change in changes {
            self.items.extend(heading.take());
            let mut key = Some(change.key.clone());
            for row in change.rows(ITEMS) {
                self.items.push(SettingsItem::Row(key.take().unwrap_or_default(), row));
            }
        }
    }

    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect) {
        if self.items.is_empty() {
            return canvas.note(area, "The settings and the metadata are the same.", theme::DIM);
        }
        let [_, a, b] = columns(area.cut_top(1));
        canvas.line(a, Span::styled("A", theme::ACCENT));
        canvas.line(b, Span::styled("B", theme::SECOND));
        let page = usize::from(area.height);
        // Rows wrap, so the last item must be able to reach the top.
        canvas.report(PaneSize {
            rows: page,
            len: (self.items.len() + page).saturating_sub(1),
            ..PaneSize::default()
        });
        scrollbar(canvas, area, self.scroll.at.min(self.items.len().saturating_sub(page)), self.items.len());
        for item in self.items.iter().skip(self.scroll.at).take(page) {
            let used = match item {
                SettingsItem::Heading(text, style) => {
                    canvas.line(area, Span::styled(*text, style.add_modifier(Modifier::UNDERLINED)));
                    1
                }
                SettingsItem::Row(key, row) => draw_row(canvas, area, key, row),
            };
            area.cut_top(used);
        }
    }
}

/// Splits `area` into the columns for the key, A and B.
fn columns(mut area: Rect) -> [Rect; 3] {
    let key = area.cut_left((area.width * 3 / 8).min(42));
    area.cut_left(1);
    let a = area.cut_left(area.width.saturating_sub(2) / 2);
    area.cut_left(2);
    [key, a, area]
}

/// Draws one row of a change. Returns the number of screen rows that it took.
fn draw_row(canvas: &mut Canvas, area: Rect, key: &str, row: &ChangeRow) -> u16 {
    let [key_area, a, b] = columns(area);
    canvas.line(key_area, Span::styled(fitted(key, key_area.width.into()), theme::STRONG));
    let sides = match row {
        ChangeRow::Both(text) => return draw_wrapped(canvas, a.union(b), text, 0..0, theme::DIM),
        ChangeRow::Apart(sides) => sides,
    };
    let changed = match sides {
        [Some(a), Some(b)] => changed_part([a, b]),
        _ => [0..0, 0..0],
    };
    let mut used = 1;
    for (side, (area, style)) in [(a, theme::ACCENT), (b, theme::SECOND)].into_iter().enumerate() {
        used = used.max(match &sides[side] {
            Some(text) => draw_wrapped(canvas, area, text, changed[side].clone(), style),
            None => draw_wrapped(canvas, area, "–", 0..0, theme::DIM),
        });
    }
    used
}

/// Draws `text` wrapped, with the bytes in `marked` emphasized unless they are the whole text. Returns the number of
/// screen rows that it took.
fn draw_wrapped(canvas: &mut Canvas, mut area: Rect, text: &str, marked: Range<usize>, style: Style) -> u16 {
    let marked = if marked.len() == text.len() { 0..0 } else { marked };
    let height = area.height;
    let mut start = 0;
    for line in human::wrapped(text, area.width.into()).take(height.into()) {
        let within = |at: usize| line.floor_char_boundary(at.saturating_sub(start).min(line.len()));
        let (from, to) = (within(marked.start), within(marked.end));
        let spans = vec![
            Span::styled(&line[..from], style),
            Span::styled(&line[from..to], style.add_modifier(Modifier::BOLD | Modifier::UNDERLINED)),
            Span::styled(&line[to..], style),
        ];
        canvas.line(area.cut_top(1), spans);
        start += line.len();
    }
    (height - area.height).max(1)
}
