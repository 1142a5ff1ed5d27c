//! Draws a comparison.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::keys::{Aspect, Command};
use super::pairs::{METRICS, Pairs};
use crate::analysis::compare::Status;
use crate::engine::State;
use crate::human::{self, significant};
use crate::palette;
use crate::tui::action::{Action, Pane};
use crate::tui::canvas::{Canvas, Cut, Extent};
use crate::tui::theme;
use crate::tui::widgets::bars;
use crate::tui::widgets::layer_map::Reading;
use crate::tui::widgets::table::{Column, Table, fitted, scrollbar};

/// In a narrow column, the parts that most names share go first.
fn short_name(name: &str, width: usize) -> String {
    let bare = name.strip_suffix(".weight").unwrap_or(name);
    let inner = ["model.layers.", "model.", "transformer."].iter().find_map(|start| bare.strip_prefix(start));
    fitted(if width < 44 { inner.unwrap_or(bare) } else { name }, width)
}

impl Pairs {
    /// The verdict and the caveats. Returns the rest of `area`.
    pub fn draw_verdict(&self, canvas: &mut Canvas, mut area: Rect) -> Rect {
        let (headline, style) = match self.ticket.state() {
            State::Done => {
                (self.totals.headline(), if self.totals.all_match() { theme::GOOD } else { theme::WARNING })
            }
            State::Waiting | State::Running => ("Comparing…", theme::ACCENT),
            _ => ("Stopped before the end", theme::BAD),
        };
        let headline = Span::styled(format!(" {headline}  "), style.patch(theme::STRONG));
        canvas.line(area.cut_top(1), vec![headline, self.totals.summary().into()]);
        for caveat in self.comparison.caveats.iter().take(2) {
            canvas.line(area.cut_top(1), Span::styled(format!(" ! {caveat}"), theme::WARNING));
        }
        area
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let is_measured =
            |status: &Status| matches!(status, Status::Equal | Status::Close | Status::Different);
        let unpaired: u64 =
            self.totals.counts.iter().filter(|count| !is_measured(count.0)).map(|count| count.1).sum();
        let tabs = [
            ("t Pairs".into(), &Command::Show(Aspect::Table)),
            (format!("u Unpaired {unpaired}"), &Command::Show(Aspect::Unpaired)),
            ("m Map".into(), &Command::Show(Aspect::Map)),
            (format!("i Metadata {}", self.comparison.metadata.len()), &Command::Show(Aspect::Metadata)),
        ];
        let tabs = tabs.map(|(label, show)| (label, Action::own(show), *show == Command::Show(self.aspect)));
        let title = match self.aspect {
            Aspect::Map => METRICS[self.metric].0.into(),
            Aspect::Metadata => "− A  + B".into(),
            _ if !self.filter.text.is_empty() => format!("/{}", self.filter.text),
            _ if self.hides_matches => "mismatches".into(),
            _ => String::new(),
        };
        let area = canvas.pane(area, Pane::List, &title, &tabs);
        match self.aspect {
            Aspect::Map => self.draw_map(canvas, area),
            Aspect::Metadata => self.draw_changes(canvas, area),
            Aspect::Unpaired if unpaired == 0 => {
                canvas.note(area, "Every tensor has a partner of its shape.", theme::DIM)
            }
            _ if self.rows.is_empty() => canvas.note(area, "No pair is left to show.", theme::DIM),
            _ => self.draw_table(canvas, area),
        }
    }

    fn draw_table(&self, canvas: &mut Canvas, area: Rect) {
        let comparison = &self.comparison;
        let type_width = |side: usize| {
            let names = comparison.sides[side].entries.iter().take(5000).map(|entry| entry.type_name().len());
            names.max().unwrap_or(0).clamp(3, 14) as u16
        };
        let columns = [
            Column::text("tensor", (area.width / 3).min(36), 0),
            Column::text("A", type_width(0), 2),
            Column::text("B", type_width(1), 2),
            Column::number("rel. err", 10, 1),
            Column::number("max err", 8, 4),
            Column::number("cosine", 7, 5),
            Column::number("differ", 8, 6),
            Column::text("", if area.width > 100 { 16 } else { 5 }, 3),
        ];
        let table = Table {
            columns: &columns,
            len: self.rows.len(),
            cursor: Some(self.cursor),
            sorted: Some(self.sort),
        };
        table.draw(canvas, area, |row, column, width| self.cell(self.rows[row], column, width));
    }

    fn cell(&self, index: usize, column: usize, width: usize) -> Line<'static> {
        let (pair, outcome) = (&self.comparison.pairs[index], self.comparison.outcome(index));
        let status = outcome.map(|outcome| outcome.status);
        let found = outcome.and_then(|outcome| outcome.difference).filter(|found| found.differing > 0);
        Line::from(match (column, status, found) {
            (0, ..) if outcome.is_some_and(|outcome| outcome.note.is_some()) && found.is_some() => {
                return vec![
                    short_name(pair.name(), width.saturating_sub(2)).into(),
                    Span::styled(" !", theme::WARNING),
                ]
                .into();
            }
            (0, ..) => short_name(pair.name(), width).into(),
            (1 | 2, ..) => {
                let name = self.comparison.entry(pair, column - 1).map_or("–", |entry| entry.type_name());
                Span::styled(fitted(name, width), if column == 1 { theme::ACCENT } else { theme::SECOND })
            }
            (3, None, _) => Span::styled("…", theme::DIM),
            (3, Some(Status::Expected), _) => Span::styled("expected", theme::DIM),
            (3, Some(status), None) => {
                Span::styled(status.label(), if status.is_match() { theme::GOOD } else { theme::BAD })
            }
            (3, _, Some(found)) if found.non_finite > 0 => Span::styled("NaN or Inf", theme::BAD),
            (3, Some(Status::Close), Some(found)) => {
                Span::styled(format!("≈ {}", significant(found.rel_l2(), 3)), theme::GOOD)
            }
            (3, _, Some(found)) => significant(found.rel_l2(), 3).into(),
            (4, _, Some(found)) => significant(found.max_abs, 3).into(),
            (5, _, Some(found)) => format!("{:.5}", found.cosine()).into(),
            (6, _, Some(found)) => human::percent(found.differing, found.elements).into(),
            (7, _, Some(found)) => {
                let share = found.rel_l2() / self.worst.max(f64::MIN_POSITIVE);
                Span::styled(bars::slim(share, width), theme::color(palette::sequential(share)))
            }
            _ => "".into(),
        })
    }

    fn draw_map(&self, canvas: &mut Canvas, mut area: Rect) {
        let Some(map) = &self.map else { return };
        let (status, legend) = (area.cut_bottom(1), area.cut_bottom(1));
        area.cut_bottom(1);
        canvas.line(legend, map.legend(canvas));
        if let Some((pair, reading, _)) = map.current() {
            let detail = match (reading, self.comparison.outcome(pair)) {
                (Reading::Amount(amount @ f64::MIN_POSITIVE..), _) => {
                    format!("  {} {}", METRICS[self.metric].0, significant(amount, 4))
                }
                (_, outcome) => format!("  {}", outcome.map_or("…", |outcome| outcome.status.label())),
            };
            canvas.line(
                status,
                vec![
                    Span::styled(self.comparison.pairs[pair].name(), theme::STRONG),
                    Span::styled(detail, theme::ACCENT),
                ],
            );
        }
        map.draw(canvas, area);
    }

    fn draw_changes(&self, canvas: &mut Canvas, mut area: Rect) {
        if self.changes.is_empty() {
            return canvas.note(area, "The metadata is the same.", theme::DIM);
        }
        // Lines wrap, so the last page may need more rows than it has lines.
        canvas.report(Extent {
            rows: area.height.into(),
            columns: 0,
            len: self.changes.len() + usize::from(area.height) / 2,
        });
        scrollbar(
            canvas,
            area,
            self.scroll.at.min(self.changes.len().saturating_sub(area.height.into())),
            self.changes.len(),
        );
        for (mark, text) in self.changes.iter().skip(self.scroll.at).take(area.height.into()) {
            area = match mark {
                '#' => canvas.paragraph(area, text, theme::STRONG),
                '-' => canvas.paragraph(area, &format!("  − {text}"), theme::ACCENT),
                '+' => canvas.paragraph(area, &format!("  + {text}"), theme::SECOND),
                _ => canvas.paragraph(area, &format!("    {text}"), theme::DIM),
            };
        }
    }
}
