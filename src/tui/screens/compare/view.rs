//! Draws a comparison.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span;
use unicode_width::UnicodeWidthStr;

use super::keys::{CompareAction, CompareView};
use super::pairs::Pairs;
use super::unpaired::is_unpaired;
use crate::display::human::{self, significant};
use crate::engine::JobState;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Pane};
use crate::tui::widgets::layer_map::CellValue;
use crate::tui::widgets::names;
use crate::tui::widgets::table::{Column, Table};

/// The most rows of the verdict.
const VERDICT_ROWS: usize = 4;

/// Wraps `summary` into lines of `width`, with the first shorter by `indent`. Lines break only after a comma or a
/// semicolon, so that no number is separated from its noun.
fn wrap_at_clauses(summary: &str, indent: usize, width: usize) -> Vec<String> {
    let mut lines = vec![String::new()];
    for piece in summary.split_inclusive("; ").flat_map(|clause| clause.split_inclusive(", ")) {
        let last = lines.len() - 1;
        let room = if last == 0 { width.saturating_sub(indent) } else { width };
        if lines[last].width() + piece.width() <= room {
            lines[last] += piece;
        } else if lines.len() < VERDICT_ROWS && piece.width() <= width {
            lines.push(piece.into());
        } else {
            lines[last] += "…";
            break;
        }
    }
    lines
}

impl Pairs {
    fn headline(&self) -> (&'static str, Style) {
        let verdict = self.totals.verdict();
        match self.ticket.state() {
            JobState::Done if self.is_finished() => {
                (self.totals.headline(), if verdict.is_same_model() { theme::GOOD } else { theme::WARNING })
            }
            JobState::Waiting | JobState::Running | JobState::Done if self.comparison.can_search() => {
                ("Pairing by values…", theme::ACCENT)
            }
            JobState::Waiting | JobState::Running => ("Comparing…", theme::ACCENT),
            _ => ("Stopped before the end", theme::BAD),
        }
    }

    /// Returns a line that counts the transforms of the pairs that were matched by value, if there are any.
    fn transforms_line(&self) -> Option<String> {
        let transforms = &self.totals.transforms;
        let counted = transforms.iter().map(|(transform, count)| format!("{count} × {transform}"));
        let ways = human::counted(transforms.len() as u64, "transform");
        (!transforms.is_empty()).then(|| format!("{ways}: {}", human::joined(counted, "; ")))
    }

    /// Draws the verdict, what it covers, and the caveats. Returns the rest of `area`.
    pub fn draw_verdict(&self, canvas: &mut Canvas, mut area: Rect) -> Rect {
        let (headline, style) = self.headline();
        let mut headline = Some(Span::styled(format!("{headline}  "), style.patch(theme::STRONG)));
        let indent = headline.as_ref().map_or(0, Span::width);
        let has_results = self.comparison.filled() > 0 || self.is_finished();
        let summary = if has_results { self.totals.summary() } else { String::new() };
        for line in
            wrap_at_clauses(&human::printable(&summary), indent, usize::from(area.width).saturating_sub(2))
        {
            canvas.line(area.cut_top(1), vec![" ".into(), headline.take().unwrap_or_default(), line.into()]);
        }
        if self.is_finished() && !self.comparison.is_chosen_by_hand {
            let style = if self.totals.omits_settings() { theme::WARNING } else { theme::DIM };
            let width = usize::from(area.width).saturating_sub(2);
            for line in wrap_at_clauses(&human::printable(&self.totals.scope()), 0, width) {
                canvas.line(area.cut_top(1), Span::styled(format!(" {line}"), style));
            }
            if let Some(line) = self.transforms_line() {
                let line = format!(" {}", human::truncate(&human::printable(&line), width));
                canvas.line(area.cut_top(1), Span::styled(line, theme::DIM));
            }
        }
        for caveat in self.comparison.caveats().take(2) {
            let text = format!(" ! {caveat}");
            canvas.line(
                area.cut_top(1),
                Span::styled(human::truncate(&text, area.width.into()), theme::WARNING),
            );
        }
        area
    }

    fn unpaired_count(&self) -> u64 {
        self.totals.counts.iter().filter(|(status, _)| is_unpaired(**status)).map(|(_, count)| count).sum()
    }

    /// Returns the views of a comparison, with the one that `current` shows marked.
    pub fn tabs(&self, current: CompareAction) -> [(String, Action, bool); 5] {
        let unpaired = self.unpaired_count();
        let changes = match self.comparison.settings().len() {
            0 => "i Metadata".into(),
            settings => format!("i Settings {settings}"),
        };
        let tabs = [
            ("t Pairs".into(), &CompareAction::Show(CompareView::Table)),
            (format!("u Unpaired {unpaired}"), &CompareAction::Show(CompareView::Unpaired)),
            (self.map_tab(), &CompareAction::NextMap),
            ("K Rank".into(), &CompareAction::ShowRanks),
            (changes, &CompareAction::Show(CompareView::Metadata)),
        ];
        tabs.map(|(label, show)| (label, Action::own(show), *show == current))
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let unpaired = self.unpaired_count();
        let is_on_map = self.maps().any(|map| map == self.view);
        let current = if is_on_map { CompareAction::NextMap } else { CompareAction::Show(self.view) };
        let area = canvas.pane(area, Pane::List, &self.title(), &self.tabs(current));
        match self.view {
            CompareView::Map => self.draw_map(canvas, area),
            CompareView::Groups(_) => self.group_map().into_iter().for_each(|map| map.draw(canvas, area)),
            CompareView::Metadata => self.changes.draw(canvas, area),
            CompareView::Unpaired if unpaired == 0 => {
                canvas.note(area, "Every tensor has a partner of its shape.", theme::DIM);
            }
            CompareView::Unpaired if !self.unpaired.is_empty() => {
                self.unpaired.draw(&self.comparison, canvas, area)
            }
            CompareView::Table if !self.rows.is_empty() => self.draw_table(canvas, area),
            CompareView::Table | CompareView::Unpaired => {
                canvas.note(area, "No pair is left to show.", theme::DIM)
            }
        }
    }

    /// Returns the label of the map tab. While a map is shown, it also names the other maps that its key leads to.
    fn map_tab(&self) -> String {
        let name = |map: CompareView| if let CompareView::Groups(by) = map { by.noun() } else { "role" };
        let others: Vec<&str> = self.maps().filter(|&map| map != self.view).map(name).collect();
        if others.is_empty() || others.len() == self.maps().count() {
            return "m Map".into();
        }
        format!("m Map (again: by {})", others.join(", "))
    }

    fn title(&self) -> String {
        match self.view {
            CompareView::Map => self.measure.name().into(),
            CompareView::Groups(by) => format!("Layers by {}", by.noun()),
            CompareView::Table | CompareView::Unpaired if !self.filter.text.is_empty() => {
                format!("/{}", self.filter.text)
            }
            CompareView::Table if self.hides_matches => "mismatches".into(),
            CompareView::Table | CompareView::Unpaired | CompareView::Metadata => String::new(),
        }
    }

    fn draw_table(&self, canvas: &mut Canvas, area: Rect) {
        let comparison = &*self.comparison;
        let columns: Vec<Column> =
            self.fields.iter().map(|field| field.column(comparison, area.width)).collect();
        let sorted = self.fields.iter().position(|&field| field == self.sort.0).map(|at| (at, self.sort.1));
        let table = Table { columns: &columns, len: self.rows.len(), cursor: Some(self.cursor), sorted };
        let names: Vec<_> = (self.fields.iter().enumerate())
            .map(|(column, field)| table.names(area, column, |row| field.name(comparison, self.rows[row])))
            .collect();
        table.draw(canvas, area, |row, column, width| {
            self.fields[column].cell(comparison, self.rows[row], names[column].of(row), self.worst, width)
        });
    }

    fn draw_map(&self, canvas: &mut Canvas, mut area: Rect) {
        let Some(map) = &self.map else { return };
        let room = Rect { height: area.height.saturating_sub(3), ..area };
        map.draw(canvas, room);
        area.cut_top(map.rows_needed(room).min(room.height) + 1);
        canvas.line(area.cut_top(1), map.legend(canvas, |amount| significant(amount, 3)));
        if let Some((pair, reading, _)) = map.current() {
            let mut detail =
                format!("  {}", self.comparison.outcome(pair).map_or("…", |outcome| outcome.label()));
            if let CellValue::Amount(amount @ f64::MIN_POSITIVE..) = reading {
                detail += &format!(", {} {}", self.measure.name(), significant(amount, 4));
            }
            let room = usize::from(area.width).saturating_sub(detail.width());
            let name = names::fitted(self.comparison.pairs[pair].name(), room);
            canvas.line(area, vec![Span::styled(name, theme::STRONG), Span::styled(detail, theme::ACCENT)]);
        }
    }
}
