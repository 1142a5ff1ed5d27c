//! The parts of a model or of a group as a tree, with bars for their parameters and their bytes.

use foldhash::{HashMap, HashSet};
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::cursor::Cursor;
use super::table::{Column, Table, fitted};
use crate::anatomy::{self, Part, PartKind, Size};
use crate::display::human;
use crate::display::palette::Rgb;
use crate::tui::drawing::canvas::{Canvas, PaneSize, STACKED_BAR};
use crate::tui::drawing::theme::{self, Colors};
use crate::tui::events::action::{Action, Motion};

const WIDEST_BAR: u16 = 64;
/// Two bars that are any shorter say less than one.
const LEAST_BAR: u16 = 10;

/// One line of the tree.
struct PartRow<'a> {
    part: &'a Part,
    depth: usize,
    /// Whether the part is unfolded, or `None` if it has no children.
    is_open: Option<bool>,
}

/// The cursor in a tree of parts, and the folds that the user has chosen. The other folds are those that fill the page.
#[derive(Default)]
pub struct PartsView {
    cursor: Cursor,
    /// The parts that the user has unfolded (true) or folded (false), by id.
    chosen: HashMap<usize, bool>,
}

impl PartsView {
    fn rows<'a>(&self, parts: &'a [Part], page: usize) -> Vec<PartRow<'a>> {
        let usual: HashSet<usize> = anatomy::outline(parts, page).into_iter().collect();
        let is_open = |part: &Part| self.chosen.get(&part.id).copied().unwrap_or(usual.contains(&part.id));
        let row = |(part, depth): (&'a Part, usize)| PartRow {
            part,
            depth,
            is_open: (!part.parts.is_empty()).then(|| is_open(part)),
        };
        anatomy::unfolded(parts, is_open).into_iter().map(row).collect()
    }

    /// Returns the part under the cursor, on a page of this many rows.
    pub fn current<'a>(&self, parts: &'a [Part], page: usize) -> Option<&'a Part> {
        let rows = self.rows(parts, page);
        rows.get(self.cursor.at).or(rows.last()).map(|row| row.part)
    }

    pub fn apply(&mut self, action: Action, parts: &[Part], pane_size: PaneSize) {
        let rows = self.rows(parts, pane_size.columns);
        self.cursor.at = self.cursor.at.min(rows.len().saturating_sub(1));
        let Some(row) = rows.get(self.cursor.at) else { return };
        match (action, row.is_open) {
            (Action::Move(Motion::Left), Some(true)) => _ = self.chosen.insert(row.part.id, false),
            (Action::Move(Motion::Right), Some(false)) => _ = self.chosen.insert(row.part.id, true),
            (Action::Move(Motion::Right), Some(true)) => self.cursor.at += 1,
            (Action::Move(Motion::Left), _) => {
                let parent = rows[..self.cursor.at].iter().rposition(|above| above.depth < row.depth);
                self.cursor.at = parent.unwrap_or(self.cursor.at);
            }
            _ => self.cursor.apply(action, pane_size.rows, rows.len()),
        }
    }

    /// Returns the rows that it takes with its heading, in an area of this height.
    pub fn height(&self, parts: &[Part], most: u16) -> u16 {
        (self.rows(parts, page_of(most)).len() + 1).min(most.into()) as u16
    }

    /// Draws the tree. It reports the page height as the pane's `columns` too, since the default folds depend on it.
    pub fn draw(&self, canvas: &mut Canvas, area: Rect, parts: &[Part], has_cursor: bool) {
        let page = page_of(area.height);
        let rows = self.rows(parts, page);
        let mut cursor = self.cursor;
        cursor.at = cursor.at.min(rows.len().saturating_sub(1));
        let columns = columns(&rows, area.width);
        let table =
            Table { columns: &columns, len: rows.len(), cursor: has_cursor.then_some(cursor), sorted: None };
        let largest =
            |measure: fn(Size) -> u64| parts.iter().map(|part| measure(part.size())).max().unwrap_or(0);
        let measures: [fn(Size) -> u64; 2] = [|size| size.parameters, |size| size.bytes];
        let colors = canvas.colors;
        table.draw(canvas, area, |row, column, width| {
            let PartRow { part, is_open, .. } = rows[row];
            let weight = if is_open.is_some() { theme::STRONG } else { theme::PLAIN };
            match column {
                0 => name_cell(&rows[row], width),
                1 => Line::styled(human::truncate(&part.note, width).into_owned(), theme::DIM),
                2 => Line::styled(human::magnitude(part.size().parameters), weight),
                3 => bar(part, measures[0], largest(measures[0]), width, colors),
                4 => Line::styled(human::bytes(part.size().bytes), weight),
                _ => bar(part, measures[1], largest(measures[1]), width, colors),
            }
        });
        canvas.report(PaneSize { rows: page, columns: page, len: rows.len(), position: None });
    }
}

fn page_of(height: u16) -> usize {
    height.saturating_sub(1).into()
}

fn name_cell(row: &PartRow, width: usize) -> Line<'static> {
    let (arrow, style) = match row.is_open {
        Some(true) => ("▾ ", theme::STRONG),
        Some(false) => ("▸ ", theme::STRONG),
        None => ("  ", theme::PLAIN),
    };
    let indent = " ".repeat((2 * row.depth).min(width / 3));
    let repeats = row.part.repeats_text();
    let label = fitted(&row.part.label, width.saturating_sub(indent.len() + 2 + repeats.width()));
    vec![
        indent.into(),
        Span::styled(arrow, theme::DIM),
        Span::styled(label, style),
        Span::styled(repeats, theme::KEY),
    ]
    .into()
}

/// Returns the columns that fit. The name and the two figures always show, then one bar, the note and a second bar.
fn columns(rows: &[PartRow], width: u16) -> [Column; 6] {
    /// The two figures and the gaps before them.
    const FIGURES: u16 = 7 + 8 + 2 * 2;
    let widest = |of: &dyn Fn(&PartRow) -> usize| rows.iter().map(of).max().unwrap_or(0).min(1000) as u16;
    let name = widest(&|row| 2 * row.depth + 2 + row.part.label.width() + row.part.repeats_text().width());
    let name = name.clamp(8, (width * 2 / 5).max(8));
    let spare = width.saturating_sub(name + FIGURES);
    let note = widest(&|row| row.part.note.width()).min(spare.saturating_sub(LEAST_BAR + 2));
    let note = if note < 10 { 0 } else { note };
    let for_bars = spare.saturating_sub(if note > 0 { note + 2 } else { 0 });
    let has_two_bars = for_bars >= 2 * (LEAST_BAR + 2);
    let bar = (if has_two_bars { for_bars / 2 } else { for_bars }).saturating_sub(2).min(WIDEST_BAR);
    [
        Column::text("part", name, 1),
        Column::text("", note, 4),
        Column::number("params", 7, 2),
        Column::text("", if has_two_bars { bar } else { 0 }, 5),
        Column::number("size", 8, 2),
        Column::text("", bar, 3),
    ]
}

fn colour(kind: PartKind) -> Rgb {
    theme::CATEGORIES[match kind {
        PartKind::Attention => 0,
        PartKind::FeedForward => 1,
        PartKind::Experts => 2,
        PartKind::Embedding => 3,
        PartKind::Convolution => 4,
        PartKind::Recurrent => 5,
        PartKind::Other => 7,
    }]
}

/// Returns a stacked bar, with a colour for each kind of weight in the part.
fn bar(part: &Part, measure: fn(Size) -> u64, largest: u64, width: usize, colors: Colors) -> Line<'static> {
    let cells = |amount: u64| amount as f64 / largest.max(1) as f64 * width as f64;
    let total = measure(part.size());
    let main =
        PartKind::ALL.into_iter().max_by_key(|&kind| measure(part.size_of(kind))).unwrap_or(PartKind::Other);
    if cells(total) < 0.75 {
        let speck = if total == 0 {
            ""
        } else if cells(total) < 0.1 {
            "·"
        } else {
            "▪"
        };
        return Line::from(Span::styled(speck, theme::color(colour(main))));
    }
    let glyph = if colors == Colors::None { "■" } else { STACKED_BAR };
    let mut spans = Vec::new();
    let (mut sum, mut drawn) = (0u64, 0);
    for kind in PartKind::ALL {
        sum = sum.saturating_add(measure(part.size_of(kind)));
        let end = cells(sum).round() as usize;
        spans.push(Span::styled(glyph.repeat(end - drawn), theme::color(colour(kind))));
        drawn = end;
    }
    spans.into()
}

/// Returns the colours of the kinds that `parts` have, each with its share of the parameters if there is room for that.
pub fn legend(parts: &[Part], width: u16) -> Line<'static> {
    let total_of = |kind| parts.iter().map(|part| part.size_of(kind).parameters).fold(0, u64::saturating_add);
    let all = PartKind::ALL.map(total_of).into_iter().fold(0, u64::saturating_add);
    let line = |with_shares: bool| {
        let mut spans = Vec::new();
        // A kind with less than this never gets a cell of a bar.
        for kind in PartKind::ALL.into_iter().filter(|&kind| total_of(kind) > all / 500) {
            let share =
                if with_shares { format!(" {}", human::percent(total_of(kind), all)) } else { String::new() };
            spans.push(Span::styled("■ ", theme::color(colour(kind))));
            spans.push(Span::styled(format!("{}{share}   ", kind.name()), theme::DIM));
        }
        Line::from(spans)
    };
    Some(line(true)).filter(|line| line.width() <= usize::from(width) + 3).unwrap_or_else(|| line(false))
}
