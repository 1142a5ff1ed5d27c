//! Draws the tensor list.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::columns::{StatisticsColumns, TensorField};
use super::list::TensorList;
use super::tree::TreeRow;
use crate::analysis::moments::Moments;
use crate::display::human::{self, counted};
use crate::engine::queries::Surveying;
use crate::format::Severity;
use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;
use crate::tui::events::action::Pane;
use crate::tui::widgets::table::Table;

/// What stands before and after the name in a row.
struct NameDecorations {
    before: Vec<Span<'static>>,
    after: Vec<Span<'static>>,
}

impl NameDecorations {
    fn width(&self) -> usize {
        self.before.iter().chain(&self.after).map(Span::width).sum()
    }
}

impl TensorList {
    pub fn draw(&self, marks: &[bool], canvas: &mut Canvas, area: Rect) {
        let area = canvas.pane(area, Pane::List, &self.title(marks), &[]);
        let options = &self.options;
        if self.rows.is_empty() {
            let text = if options.filter.is_empty() {
                "This file has no tensors. 3 shows its metadata."
            } else {
                "Nothing matches. Esc clears the filter."
            };
            return canvas.note(area, text, theme::DIM);
        }
        let statistics = match &self.survey {
            _ if options.wants_statistics() => StatisticsColumns::AskedFor,
            Some(_) => StatisticsColumns::Known,
            None => StatisticsColumns::None,
        };
        let columns = self.widths.columns(area.width, self.widest_label, statistics);
        let sorted = Some((options.sort as usize, options.is_reversed));
        let table = Table { columns: &columns, len: self.rows.len(), cursor: Some(self.cursor), sorted };
        // The job may be far from these rows. On a server only the job downloads, since the user agreed to that.
        if let Some(survey) =
            self.survey.clone().filter(|_| options.wants_statistics() && !self.checkpoint.is_remote())
        {
            canvas.ask(Surveying(survey, self.tensors_in(table.rows_in(area))));
        }
        let decorations = |row: usize| self.decorations(&self.rows[row], marks, area.width.into());
        let names = table.names(area, 0, |row| (self.label(&self.rows[row]), decorations(row).width()));
        table.draw(canvas, area, |row, column, width| match TensorField::ALL[column] {
            TensorField::Name => {
                let style = if self.rows[row].is_open.is_some() { theme::STRONG } else { theme::PLAIN };
                let NameDecorations { before, after } = decorations(row);
                let mut line = Line::from([before, vec![Span::styled(names.of(row), style)], after].concat());
                line.extend(self.alias(&self.rows[row], width.saturating_sub(line.width())));
                line
            }
            field => self.cell(&self.rows[row], field, width),
        });
    }

    fn title(&self, marks: &[bool]) -> String {
        let (listed, all) = (self.order.len() as u64, self.checkpoint.entries.len() as u64);
        let filter = &self.options.filter.text;
        let mut title = if filter.is_empty() && self.part.is_none() {
            format!("Tensors {}", human::grouped(all))
        } else {
            format!("Tensors {} of {}", human::grouped(listed), human::grouped(all))
        };
        if let Some(part) = &self.part {
            title += &format!(" · {} · Esc lists all", part.name);
        }
        if !filter.is_empty() {
            title += &format!(" · /{filter}");
        }
        let marked = marks.iter().filter(|&&is_marked| is_marked).count();
        if marked > 0 {
            title += &format!(" · {} marked", human::grouped(marked as u64));
        }
        title
    }

    fn label(&self, row: &TreeRow) -> &str {
        &self.prefix(row)[row.label.start..]
    }

    fn cell(&self, row: &TreeRow, field: TensorField, width: usize) -> Line<'static> {
        if field.is_measured() {
            let cell = self.moments(row).map(|found| field.measured_cell(&found)).unwrap_or_default();
            return if row.is_open.is_some() { cell.patch_style(theme::DIM) } else { cell }.into();
        }
        let entry = &self.checkpoint.entries[self.order[row.places.start]];
        let count = counted(row.places.len(), "tensor");
        let text = match (field, row.is_open) {
            (_, None) => {
                return field.cell(&self.checkpoint, entry, self.widths.is_tight(width), width).into();
            }
            (TensorField::Shape, _) if count.len() <= width && !self.widths.is_tight(width) => count,
            (TensorField::Shape, _) => format!("({})", human::grouped(row.places.len() as u64)),
            (TensorField::Size, _) => human::bytes(row.bytes),
            _ => String::new(),
        };
        Line::styled(text, theme::DIM)
    }

    /// Returns the statistics of a tensor, or of a folded group once all of it is scanned.
    fn moments(&self, row: &TreeRow) -> Option<Moments> {
        /// The largest group that gets statistics. Summing more on every frame would slow the screen.
        const LARGEST_GROUP: usize = 2048;
        let survey = self
            .survey
            .as_ref()
            .filter(|_| row.is_open != Some(true) && row.places.len() <= LARGEST_GROUP)?;
        let mut members = self.order[row.places.clone()].iter();
        members.try_fold(Moments::default(), |all, &entry| Some(all.merge(survey.get(entry)?.moments)))
    }

    fn decorations(&self, row: &TreeRow, marks: &[bool], room: usize) -> NameDecorations {
        let members = &self.order[row.places.clone()];
        let mark = match members.iter().filter(|&&entry| marks[entry]).count() {
            0 => "",
            marked if marked == members.len() => "● ",
            _ => "○ ",
        };
        let arrow = match row.is_open {
            Some(true) => "▾ ",
            Some(false) => "▸ ",
            None if mark.is_empty() => "  ",
            None => "",
        };
        let indent = " ".repeat((usize::from(row.depth) * 2).min(room / 5));
        let before = vec![indent.into(), Span::styled(arrow, theme::DIM), Span::styled(mark, theme::WARNING)];
        // An unfolded group shows no marks for problems or renames, since its own rows do.
        let summarized = if row.is_open == Some(true) { &[] } else { members };
        let mut after = Vec::new();
        match summarized.iter().filter_map(|&entry| self.worst_problem(entry)).min() {
            Some(Severity::Error) => after.push(Span::styled(" ✖", theme::BAD)),
            Some(Severity::Warning) => after.push(Span::styled(" !", theme::WARNING)),
            None => {}
        }
        if summarized.iter().any(|&entry| self.is_renamed(entry)) {
            after.push(Span::styled(" ✎", theme::WARNING));
        }
        NameDecorations { before, after }
    }

    /// Returns the alias of the row's tensor, in the `room` that its name leaves.
    fn alias(&self, row: &TreeRow, room: usize) -> Option<Span<'static>> {
        const LEAST_ROOM: usize = 12;
        let (&[entry], None) = (&self.order[row.places.clone()], row.is_open) else { return None };
        let alias = self.checkpoint.entries[entry].alias.as_ref().filter(|_| room >= LEAST_ROOM)?;
        // A node's name is a path that ends in its operator. The parts just before that tell it from the others.
        let module = alias.rsplit_once('/').map_or(&***alias, |(module, _)| module);
        let mut endings = module.match_indices('/').map(|(slash, _)| &module[slash + 1..]);
        let shown = endings.find(|ending| ending.len() + 2 <= room).unwrap_or(module);
        Some(Span::styled(format!("  {}", human::shorten(shown, room - 2)), theme::DIM))
    }

    fn is_renamed(&self, entry: usize) -> bool {
        let Some((edit, base)) = self.checkpoint.edit() else { return false };
        base.entries[edit.origins[entry]].name != self.checkpoint.entries[entry].name
    }
}
