//! Every action with its keys. It can be searched, and Enter runs the one under the cursor.

use crossterm::event::Event;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::display::human;
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Pane};
use crate::tui::events::keymap::{Binding, Section};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::input::{self, Input};
use crate::tui::widgets::table::{Column, Table};

pub struct KeySection {
    pub section: &'static Section,
    /// The actions that lead to where its keys apply; `None` if there is no such way.
    pub way: Option<Vec<Action>>,
}

pub struct ActionList {
    chapters: Vec<KeySection>,
    input: Input,
    /// The bindings that match, each with its chapter.
    rows: Vec<(usize, &'static Binding)>,
    cursor: Cursor,
}

impl ActionList {
    /// The sections that are `live` where the list was asked for come first, and need no way to them.
    pub fn new(mut chapters: Vec<KeySection>, live: &[&'static Section]) -> Self {
        let rank =
            |chapter: &KeySection| live.iter().position(|&section| std::ptr::eq(section, chapter.section));
        chapters.sort_by_key(|chapter| rank(chapter).unwrap_or(usize::MAX));
        for chapter in chapters.iter_mut().filter(|chapter| rank(chapter).is_some()) {
            chapter.way = Some(Vec::new());
        }
        let mut list =
            Self { chapters, input: Input::default(), rows: Vec::new(), cursor: Cursor::default() };
        list.search();
        list
    }

    pub fn is_typing(&self) -> bool {
        !self.input.value().is_empty()
    }

    pub fn edit(&mut self, event: &Event) {
        if input::edit(&mut self.input, event) {
            self.search();
        }
    }

    /// A binding must have every word that was typed.
    fn search(&mut self) {
        let typed = self.input.value().to_lowercase();
        self.rows.clear();
        for (place, chapter) in self.chapters.iter().enumerate() {
            for binding in chapter.section.bindings {
                let text =
                    format!("{} {} {}", chapter.section.title, binding.keys, binding.help).to_lowercase();
                if typed.split_whitespace().all(|word| text.contains(word)) {
                    self.rows.push((place, binding));
                }
            }
        }
        self.cursor = Cursor::default();
    }

    pub fn apply(&mut self, action: Action, extent: PaneSize) {
        self.cursor.apply(action, extent.rows, self.rows.len());
    }

    /// The actions that do what the cursor is on.
    pub fn chosen(&self) -> Vec<Action> {
        let Some(&(chapter, binding)) = self.rows.get(self.cursor.at) else { return Vec::new() };
        let Some(way) = &self.chapters[chapter].way else { return Vec::new() };
        [&way[..], &[binding.action]].concat()
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let mut area = canvas.pane(area, Pane::Dialog, "Actions", &[]);
        let mut row = area.cut_top(1);
        canvas.line(row.cut_left(2), Span::styled("›", theme::KEY));
        input::draw(
            canvas,
            row,
            &self.input,
            "type to search, such as quantize or rename; Enter runs it",
            true,
        );
        if self.rows.is_empty() {
            area.cut_top(1);
            return canvas.note(area, "No action has those words.", theme::DIM);
        }
        let columns = [Column::text("", 11, 1), Column::text("", 54, 0), Column::number("", 17, 2)];
        let table =
            Table { columns: &columns, len: self.rows.len(), cursor: Some(self.cursor), sorted: None };
        table.draw(canvas, area, |row, column, width| {
            let (chapter, binding) = self.rows[row];
            let starts_chapter = row == 0 || self.rows[row - 1].0 != chapter;
            match column {
                0 => Line::styled(binding.keys, theme::KEY),
                1 => human::truncate(binding.help, width).into(),
                _ => Line::styled(
                    self.chapters[chapter].section.title,
                    if starts_chapter { theme::STRONG } else { theme::FRAME },
                ),
            }
        });
    }
}
