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
    /// The actions that navigate to where the section's keys apply, or `None` if no action leads there.
    pub navigation: Option<Vec<Action>>,
}

pub struct ActionList {
    sections: Vec<KeySection>,
    input: Input,
    /// The bindings that match the search, each with the index of its section.
    rows: Vec<(usize, &'static Binding)>,
    cursor: Cursor,
}

impl ActionList {
    /// Creates the list. The `live` sections, whose keys apply on the current screen, come first and need no
    /// navigation.
    pub fn new(mut sections: Vec<KeySection>, live: &[&'static Section]) -> Self {
        let rank = |key_section: &KeySection| {
            live.iter().position(|&section| std::ptr::eq(section, key_section.section))
        };
        sections.sort_by_key(|key_section| rank(key_section).unwrap_or(usize::MAX));
        for key_section in sections.iter_mut().filter(|key_section| rank(key_section).is_some()) {
            key_section.navigation = Some(Vec::new());
        }
        let mut list =
            Self { sections, input: Input::default(), rows: Vec::new(), cursor: Cursor::default() };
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

    /// Lists the bindings whose section title, keys or help contain every typed word.
    fn search(&mut self) {
        let typed = self.input.value().to_lowercase();
        self.rows.clear();
        for (place, key_section) in self.sections.iter().enumerate() {
            for binding in key_section.section.bindings {
                let text =
                    format!("{} {} {}", key_section.section.title, binding.keys, binding.help).to_lowercase();
                if typed.split_whitespace().all(|word| text.contains(word)) {
                    self.rows.push((place, binding));
                }
            }
        }
        self.cursor = Cursor::default();
    }

    pub fn apply(&mut self, action: Action, pane_size: PaneSize) {
        self.cursor.apply(action, pane_size.rows, self.rows.len());
    }

    /// Returns the actions that run the binding under the cursor: first the navigation, then its own action.
    pub fn chosen(&self) -> Vec<Action> {
        let Some(&(key_section, binding)) = self.rows.get(self.cursor.at) else { return Vec::new() };
        let Some(navigation) = &self.sections[key_section].navigation else { return Vec::new() };
        [&navigation[..], &[binding.action]].concat()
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
            let (key_section, binding) = self.rows[row];
            let starts_section = row == 0 || self.rows[row - 1].0 != key_section;
            match column {
                0 => Line::styled(binding.keys, theme::KEY),
                1 => human::truncate(binding.help, width).into(),
                _ => Line::styled(
                    self.sections[key_section].section.title,
                    if starts_section { theme::STRONG } else { theme::FRAME },
                ),
            }
        });
    }
}
