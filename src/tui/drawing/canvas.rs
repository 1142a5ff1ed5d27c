//! What a view draws on. All text passes through here, and is made safe for the terminal.

use std::borrow::Cow;
use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Widget};
use unicode_width::UnicodeWidthStr;

use super::tabs;
use super::theme::{self, Colors};
use crate::display::human;
use crate::display::palette::{self, Raster};
use crate::engine::{Answer, AskedQuery, Previews, Query};
use crate::request::remedy::explained;
use crate::tui::events::action::{Action, Pane};

/// The glyph of bars that keep their colours under the cursor.
pub const STACKED_BAR: &str = "▆";

/// The size of a pane in the last frame. Key handlers need it, for example to move by a page.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct PaneSize {
    pub rows: usize,
    pub columns: usize,
    /// The total number of rows, for panes where only the drawing code knows it.
    pub len: usize,
    /// The element under the cursor, for panes where only the drawing code knows it.
    pub position: Option<u64>,
}

pub struct Hotspot {
    pub area: Rect,
    /// The pane that a click gives the focus to.
    pub pane: Option<Pane>,
    pub action: Option<Action>,
}

/// The results of drawing a frame: the queries it asked, its click targets and the sizes of its panes.
#[derive(Default)]
pub struct Drawn {
    pub wants: Vec<AskedQuery>,
    /// Whether a preview on the screen has no answer yet.
    pub is_waiting: bool,
    /// The clickable areas, with the topmost last.
    pub hotspots: Vec<Hotspot>,
    /// The size of each pane, indexed by [`Pane`].
    pub pane_sizes: [PaneSize; 3],
    pub caret: Option<Position>,
}

pub struct Canvas<'a> {
    buffer: &'a mut Buffer,
    previews: &'a Previews,
    pub colors: Colors,
    pub drawn: Drawn,
    /// The pane that is being drawn, if any.
    pane: Option<Pane>,
    focus: Pane,
}

impl<'a> Canvas<'a> {
    pub fn new(buffer: &'a mut Buffer, previews: &'a Previews, colors: Colors, focus: Pane) -> Self {
        Self { buffer, previews, colors, drawn: Drawn::default(), pane: None, focus }
    }

    pub fn is_focused(&self) -> bool {
        self.pane == Some(self.focus)
    }

    pub fn ask<Q: Query>(&mut self, query: Q) -> Answer<Q::Answer> {
        let answer = self.previews.ask(query, &mut self.drawn.wants);
        self.drawn.is_waiting |= matches!(answer, Answer::Pending(_) | Answer::HeldUp(_));
        answer
    }

    /// Asks `query`, and returns its answer if that is ready. Otherwise draws the progress or the error in `area`.
    pub fn answer<Q: Query>(&mut self, area: Rect, query: Q) -> Option<Arc<Q::Answer>> {
        match self.ask(query) {
            Answer::Ready(answer) => return Some(answer),
            Answer::Pending(share) => {
                let done = share.map_or(String::new(), |share| format!(" {:.0} %", share * 100.0));
                self.line(area, Line::styled(format!("reading…{done}"), theme::DIM));
            }
            Answer::HeldUp(wait) => self.note(area, &wait.to_string(), theme::WARNING),
            Answer::Failed(cause) => self.note(area, &explained(&cause), theme::BAD),
        }
        None
    }

    /// Draws `line` on the first row of `area`, with control characters escaped.
    pub fn line<'b>(&mut self, area: Rect, line: impl Into<Line<'b>>) {
        let mut line = line.into();
        for span in &mut line.spans {
            if let Cow::Owned(escaped) = human::printable(&span.content) {
                span.content = escaped.into();
            }
        }
        line.render(Rect { height: area.height.min(1), ..area }, self.buffer);
    }

    /// Draws `text` wrapped, keeping its line breaks. Returns the rest of `area`.
    pub fn paragraph(&mut self, mut area: Rect, text: &str, style: Style) -> Rect {
        for line in human::wrapped(&human::printable_lines(text), area.width.into()).take(area.height.into())
        {
            self.line(area.cut_top(1), Line::styled(line, style));
        }
        area
    }

    /// Draws a paragraph, for callers that do not need the rest of `area`.
    pub fn note(&mut self, area: Rect, text: &str, style: Style) {
        self.paragraph(area, text, style);
    }

    /// Draws `label value` pairs, as many to a row as fit. Returns the rest of `area`.
    pub fn figures(
        &mut self,
        mut area: Rect,
        figures: impl IntoIterator<Item = (&'static str, Span<'static>)>,
    ) -> Rect {
        let mut row = area.cut_top(1);
        for (label, value) in figures {
            let width = (label.width() + 1 + value.width()) as u16;
            if width > row.width && row.x > area.x {
                row = area.cut_top(1);
            }
            self.line(row.cut_left(width + 2), vec![Span::styled(label, theme::DIM), " ".into(), value]);
        }
        area
    }

    pub fn put(&mut self, x: u16, y: u16, glyph: char, style: Style) {
        if let Some(cell) = self.buffer.cell_mut((x, y)) {
            cell.set_char(glyph).set_style(style);
        }
    }

    /// Draws pixels, two to a character. Without colours, a shade stands for their lightness.
    pub fn raster(&mut self, area: Rect, raster: &Raster) {
        for Position { x, y } in area.positions() {
            let [upper, lower] =
                [0, 1].map(|half| raster.get((x - area.x).into(), 2 * usize::from(y - area.y) + half));
            let (glyph, style) = match (upper, lower) {
                (None, None) => continue,
                (Some(rgb), _) | (_, Some(rgb)) if self.colors == Colors::None => {
                    let shade = (palette::luma(rgb) * 5.0).min(4.0) as usize;
                    (['·', '░', '▒', '▓', '█'][shade], theme::PLAIN)
                }
                (Some(upper), Some(lower)) => {
                    ('▀', Style::new().fg(theme::color(upper)).bg(theme::color(lower)))
                }
                (Some(upper), None) => ('▀', theme::color(upper).into()),
                (None, Some(lower)) => ('▄', theme::color(lower).into()),
            };
            self.put(x, y, glyph, style);
        }
    }

    pub fn tint(&mut self, area: Rect, style: Style) {
        self.buffer.set_style(area, style);
    }

    /// Greys out what is already drawn in `area`, as under a dialog.
    pub fn fade(&mut self, area: Rect) {
        self.tint(area, Style::reset().patch(theme::FRAME));
    }

    pub fn clickable(&mut self, area: Rect, action: Action) {
        self.drawn.hotspots.push(Hotspot { area, pane: self.pane, action: Some(action) });
    }

    /// Shows the cursor on `area`. A click there opens what it is on.
    pub fn cursor(&mut self, area: Rect) {
        let style = theme::cursor(self.is_focused());
        for position in area.positions() {
            if let Some(cell) = self.buffer.cell_mut(position) {
                // The colours of a stacked bar carry its meaning.
                let is_bar = cell.symbol() == STACKED_BAR;
                cell.set_style(if is_bar { Style { fg: None, ..style } } else { style });
            }
        }
        if self.is_focused() {
            self.clickable(area, Action::Enter);
        }
    }

    pub fn report(&mut self, pane_size: PaneSize) {
        self.drawn.pane_sizes[self.pane.unwrap_or_default() as usize] = pane_size;
    }

    /// Records the element under the cursor of the current pane. Call it after [`Self::report`], which resets it.
    pub fn report_position(&mut self, position: Option<u64>) {
        self.drawn.pane_sizes[self.pane.unwrap_or_default() as usize].position = position;
    }

    /// Ends the current pane, so that what is drawn next belongs to none.
    pub fn leave_pane(&mut self) {
        self.pane = None;
    }

    /// Frames a pane, with `tabs` at the right of its title. Returns the room inside.
    pub fn pane(&mut self, area: Rect, pane: Pane, title: &str, tabs: &[(String, Action, bool)]) -> Rect {
        self.pane = Some(pane);
        self.drawn.hotspots.push(Hotspot { area, pane: self.pane, action: None });
        let border = if self.is_focused() { theme::ACCENT } else { theme::FRAME };
        Clear.render(area, self.buffer);
        Block::bordered().border_type(BorderType::Rounded).border_style(border).render(area, self.buffer);
        let mut top = Rect { height: area.height.min(1), ..area }.inner(Margin::new(1, 0));
        let least_title = title.width().min(12) as u16 + 2;
        let room = top.width.saturating_sub(least_title);
        self.tabs(&mut top, room, tabs);
        if !title.is_empty() {
            let title =
                format!(" {} ", human::shorten(&human::printable(title), top.width.saturating_sub(2).into()));
            let style = if self.is_focused() { theme::KEY } else { theme::STRONG.fg(Color::Reset) };
            self.line(top, Span::styled(title, style));
        }
        area.inner(Margin::new(2, 1))
    }

    /// Cuts `tabs` from the right of `row`, and fits them into `room` columns.
    pub fn tabs(&mut self, row: &mut Rect, room: u16, tabs: &[(String, Action, bool)]) {
        let current = tabs.iter().position(|&(_, _, is_current)| is_current);
        let names: Vec<&str> = tabs.iter().map(|(name, ..)| name.as_str()).collect();
        for (label, &(_, action, is_current)) in
            tabs::labels(&names, current, room.into()).into_iter().zip(tabs).rev()
        {
            let area = row.cut_right(label.width() as u16);
            let has_digit = label.trim_start().starts_with(|first: char| first.is_ascii_digit());
            self.line(area, Span::styled(label, if is_current { theme::CURSOR } else { theme::DIM }));
            if has_digit && !is_current {
                self.tint(Rect { x: area.x + 1, width: 1, ..area }.intersection(area), theme::ACCENT);
            }
            self.clickable(area, action);
        }
    }
}

/// Layout by cutting strips off a rectangle. Each method shrinks `self` and returns the strip, which is never larger
/// than what was left.
pub trait Cut {
    fn cut_top(&mut self, rows: u16) -> Rect;
    fn cut_bottom(&mut self, rows: u16) -> Rect;
    fn cut_left(&mut self, columns: u16) -> Rect;
    fn cut_right(&mut self, columns: u16) -> Rect;
}

impl Cut for Rect {
    fn cut_top(&mut self, rows: u16) -> Rect {
        let piece = Rect { height: rows.min(self.height), ..*self };
        self.y = piece.bottom();
        self.height -= piece.height;
        piece
    }

    fn cut_bottom(&mut self, rows: u16) -> Rect {
        let rest = self.cut_top(self.height.saturating_sub(rows));
        std::mem::replace(self, rest)
    }

    fn cut_left(&mut self, columns: u16) -> Rect {
        let piece = Rect { width: columns.min(self.width), ..*self };
        self.x = piece.right();
        self.width -= piece.width;
        piece
    }

    fn cut_right(&mut self, columns: u16) -> Rect {
        let rest = self.cut_left(self.width.saturating_sub(columns));
        std::mem::replace(self, rest)
    }
}
