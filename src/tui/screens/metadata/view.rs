//! Draws the keys of a model, and the value of one.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::value::{WrapQuery, WrappedValue, vocabulary};
use super::{MetadataScreen, PanePosition, TokenizerKeys};
use crate::display::human;
use crate::format::metadata::{Array, Value};
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::events::action::Pane;
use crate::tui::widgets::table::{Column, Table, fitted, scrollbar};

/// A longer array is listed by its type and length.
const LONGEST_LISTED: usize = 8;

fn titled(title: &str, place: &PanePosition) -> String {
    if place.search.is_empty() { title.into() } else { format!("{title} · /{}", place.search) }
}

impl MetadataScreen {
    pub(super) fn draw_keys(&self, canvas: &mut Canvas, area: Rect) {
        let area = canvas.pane(
            area,
            Pane::List,
            &titled(&format!("Metadata {}", self.shown.len()), &self.keys),
            &[],
        );
        if self.shown.is_empty() {
            let text = match self.tokenizer_keys {
                TokenizerKeys::NotAsked | TokenizerKeys::Loading(_) => "reading…",
                TokenizerKeys::Listed if self.items.is_empty() => "This file has no metadata. a adds a key.",
                TokenizerKeys::Listed => "Nothing matches.",
            };
            return canvas.note(area, text, theme::DIM);
        }
        let widest = self.shown.iter().take(1000).map(|&index| self.items[index].0.len()).max().unwrap_or(0);
        let widest = widest.min(usize::from(area.width) * 2 / 3).max(3) as u16;
        let columns = [Column::text("key", widest, 1), Column::text("value", 8, 0)];
        let table =
            Table { columns: &columns, len: self.shown.len(), cursor: Some(self.keys.cursor), sorted: None };
        table.draw(canvas, area, |row, column, width| {
            let (key, value) = &*self.items[self.shown[row]];
            if column == 1 {
                self.value_cell(key, value, width)
            } else if self.is_pending(key) {
                Line::styled(format!("● {}", fitted(key, width.saturating_sub(2))), theme::WARNING)
            } else {
                fitted(key, width).into()
            }
        });
    }

    fn is_pending(&self, key: &str) -> bool {
        self.checkpoint.edit().is_some_and(|(edit, _)| edit.keys.iter().any(|change| change.key == key))
    }

    fn value_cell(&self, key: &str, value: &Value, width: usize) -> Line<'static> {
        if value.as_array().is_some_and(|array| array.len() > LONGEST_LISTED) {
            return Line::styled(value.type_name(), theme::DIM);
        }
        let style = if matches!(value, Value::Text(_)) { theme::GOOD } else { theme::ACCENT };
        vec![Span::styled(value.preview(width), style), self.gloss(key, value)].into()
    }

    fn gloss(&self, key: &str, value: &Value) -> Span<'static> {
        Span::styled(
            self.checkpoint.gloss(key, value).map(|gloss| format!("  {gloss}")).unwrap_or_default(),
            theme::DIM,
        )
    }

    pub(super) fn draw_value(&self, canvas: &mut Canvas, area: Rect) {
        let title =
            self.current().map_or(String::new(), |item| format!("{} · {}", item.0, item.1.type_name()));
        let mut area = canvas.pane(area, Pane::Detail, &titled(&title, &self.value), &[]);
        let Some(item) = self.current() else { return };
        if let Some(gloss) = self.checkpoint.gloss(&item.0, &item.1) {
            area =
                canvas.paragraph(area, &human::truncate(&gloss, usize::from(area.width) * 2), theme::ACCENT);
        }
        let query = WrapQuery {
            checkpoint: self.checkpoint.clone(),
            item: item.clone(),
            search: self.value.search.clone(),
            width: area.width.into(),
        };
        let Some(wrapped) = canvas.answer(area, query) else { return };
        if wrapped.len() == 0 {
            let text = if self.value.search.is_empty() { "It is empty." } else { "Nothing matches." };
            return canvas.note(area, text, theme::DIM);
        }
        canvas.report(PaneSize { rows: area.height.into(), len: wrapped.len(), ..PaneSize::default() });
        let rows = self.value.cursor.window(area.height.into(), wrapped.len());
        scrollbar(canvas, area, rows.start, wrapped.len());
        for row in rows {
            let line = match (&*wrapped, item.1.as_array()) {
                (WrappedValue::Lines(lines), _) => lines[row].clone(),
                (WrappedValue::Items(items), Some(array)) => {
                    self.item_line(&item.0, array, items[row], area.width.into())
                }
                (WrappedValue::Items(_), None) => Line::default(),
            };
            canvas.line(area.cut_top(1), line);
        }
    }

    fn item_line(&self, key: &str, array: &Array, place: usize, width: usize) -> Line<'static> {
        let Some(item) = array.get(place) else { return Line::default() };
        let number = format!("{place:>0$}  ", array.len().to_string().len());
        if let Some(text) = vocabulary(&self.checkpoint, key).and_then(|tokens| tokens.quoted(place)) {
            let stored = item.preview(width);
            let stored = if text.trim_matches('"') == stored { String::new() } else { format!("  {stored}") };
            return vec![Span::styled(number, theme::DIM), text.into(), Span::styled(stored, theme::DIM)]
                .into();
        }
        vec![Span::styled(number, theme::DIM), item.preview(width).into(), self.gloss(key, &item)].into()
    }
}
