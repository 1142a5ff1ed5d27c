//! Draws the tensor list, and the summary of a group.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::columns::Field;
use super::list::TensorList;
use super::tree::Row;
use crate::human::{self, counted};
use crate::tui::action::Pane;
use crate::tui::canvas::{Canvas, Cut};
use crate::tui::theme;
use crate::tui::widgets::bars;
use crate::tui::widgets::table::{Table, fitted};

impl TensorList {
    pub fn draw(&self, marks: &[bool], canvas: &mut Canvas, area: Rect) {
        let all = human::grouped(self.checkpoint.entries.len() as u64);
        let mut title = match self.arrangement.filter.text.is_empty() {
            true => format!("Tensors {all}"),
            false => format!(
                "Tensors {} of {all} · /{}",
                human::grouped(self.order.len() as u64),
                self.arrangement.filter.text
            ),
        };
        let marked = marks.iter().filter(|&&is_marked| is_marked).count();
        if marked > 0 {
            title += &format!(" · {} marked", human::grouped(marked as u64));
        }
        let area = canvas.pane(area, Pane::List, &title, &[]);
        if self.rows.is_empty() {
            let text = if self.arrangement.filter.is_empty() {
                "This file has no tensors."
            } else {
                "Nothing matches. Esc clears the filter."
            };
            return canvas.note(area, text, theme::DIM);
        }
        let statistics_first = self.survey.is_some()
            && (self.arrangement.statistics_first || self.arrangement.sort.is_measured());
        let name = self.widths.name(self.is_tree()).min(if statistics_first {
            area.width * 2 / 5
        } else {
            area.width / 2 + 4
        });
        let columns = self.widths.columns(name, self.survey.is_some(), statistics_first);
        let sorted = Some((self.arrangement.sort as usize, self.arrangement.is_reversed));
        let table = Table { columns: &columns, len: self.rows.len(), cursor: Some(self.cursor), sorted };
        table.draw(canvas, area, |row, column, width| {
            self.cell(&self.rows[row], Field::ALL[column], marks, width)
        });
    }

    fn cell(&self, row: &Row, field: Field, marks: &[bool], width: usize) -> Line<'static> {
        let index = self.order[row.places.start];
        let moments = self.survey.as_ref().and_then(|survey| Some(&survey.get(index)?.moments));
        match (field, row.is_open) {
            (Field::Name, _) => self.label(row, marks, width),
            (_, None) => field.cell(&self.checkpoint, &self.checkpoint.entries[index], moments, width).into(),
            (Field::Shape, _) if row.places.len() < 1000 => {
                Span::styled(counted(row.places.len(), "tensor"), theme::DIM).into()
            }
            (Field::Shape, _) => Span::styled(human::grouped(row.places.len() as u64), theme::DIM).into(),
            (Field::Size, _) => Span::styled(human::bytes(row.bytes), theme::DIM).into(),
            _ => Line::default(),
        }
    }

    fn label(&self, row: &Row, marks: &[bool], width: usize) -> Line<'static> {
        let members = &self.order[row.places.clone()];
        let marked = members.iter().filter(|&&entry| marks[entry]).count();
        let mark = if marked == 0 {
            ""
        } else if marked == members.len() {
            "● "
        } else {
            "○ "
        };
        let (arrow, style) = match row.is_open {
            Some(true) => ("▾ ", theme::STRONG),
            Some(false) => ("▸ ", theme::STRONG),
            None => (if marked == 0 { "  " } else { "" }, theme::PLAIN),
        };
        // An open group's rows speak for themselves.
        let trouble = members
            .iter()
            .filter(|_| row.is_open != Some(true))
            .filter_map(|&entry| self.trouble(entry))
            .min();
        let flag = trouble.map_or("".into(), |worst| {
            if worst == crate::format::Severity::Error {
                Span::styled(" ✖", theme::BAD)
            } else {
                Span::styled(" !", theme::WARNING)
            }
        });
        let indent = " ".repeat((usize::from(row.depth) * 2).min(width / 3));
        let mut spans =
            vec![indent.into(), Span::styled(arrow, theme::DIM), Span::styled(mark, theme::WARNING), flag];
        let room = width.saturating_sub(spans.iter().map(Span::width).sum());
        let label = human::printable(&self.prefix(row)[row.label.start..]);
        // Where only `.weight` is in the way, that goes before the middle does.
        let is_nearly_whole = label.strip_suffix(".weight").is_some_and(|module| module.len() < room);
        spans.insert(
            3,
            Span::styled(
                if is_nearly_whole { human::truncate(&label, room).into() } else { fitted(&label, room) },
                style,
            ),
        );
        spans.into()
    }

    /// In place of the inspector, when the cursor is on a group.
    pub fn draw_group(&self, canvas: &mut Canvas, area: Rect) {
        let mut area = canvas.pane(area, Pane::Detail, self.current_name().unwrap_or(""), &[]);
        let entries = || self.under_cursor().iter().map(|&entry| &self.checkpoint.entries[entry]);
        let (parameters, bytes) = entries().fold((0u64, 0u64), |sums, entry| {
            (sums.0.saturating_add(entry.elements()), sums.1.saturating_add(entry.bytes))
        });
        if entries().len() == 0 {
            return;
        }
        let figures = [
            ("tensors", human::grouped(entries().len() as u64)),
            ("parameters", human::magnitude(parameters)),
            ("size", human::bytes(bytes)),
            ("share of the model", human::percent(bytes, self.checkpoint.tensor_bytes())),
        ];
        area =
            canvas.figures(area, figures.map(|(label, value)| (label, Span::styled(value, theme::STRONG))));
        area.cut_top(1);
        bars::breakdown(canvas, area, "bytes by type", &bars::shares_by_type(entries()), bars::category);
    }
}
