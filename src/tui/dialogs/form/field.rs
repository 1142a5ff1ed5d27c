//! One row of a form: text or a choice, and the arguments that it stands for.

use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Span;
use unicode_width::UnicodeWidthStr;

use super::Marks;
use crate::error::{Result, failure};
use crate::tui::dialogs::{command, paths};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::Action;
use crate::tui::widgets::input::{self, Input};

const LABEL_WIDTH: u16 = 14;

pub enum FieldKind {
    Text,
    /// Several shell words. The flag is repeated for each word.
    Words,
    /// A path, with paths to offer for completion besides those on disk.
    Path(Vec<String>),
    /// A list of `(label, value)` choices. An empty value leaves the flag out.
    Choice(Vec<(String, String)>),
}

pub struct Field {
    label: &'static str,
    /// The flag before the value. It is empty for a positional argument, and `None` if the field gives no argument.
    flag: Option<&'static str>,
    pub(super) kind: FieldKind,
    input: Input,
    hint: &'static str,
    /// The marked tensors that a placeholder word in this field expands to.
    pub(super) marks: Option<Marks>,
    /// The field's arguments. They are rebuilt when the value changes, rather than on every frame.
    arguments: Result<Arc<[String]>>,
    /// Whether the user has changed it.
    pub is_edited: bool,
    /// Whether a key has gone to its text, even one that only moved the caret.
    is_touched: bool,
    /// A hidden field does not apply, and gives no argument.
    pub is_hidden: bool,
    /// Text shown in place of the value while another field overrides this one, which then gives no argument.
    pub overruled_by: Option<&'static str>,
}

/// Finds a form's fields by their labels.
pub trait Fields {
    fn named(&mut self, label: &str) -> &mut Field;
}

impl Fields for [Field] {
    fn named(&mut self, label: &str) -> &mut Field {
        self.iter_mut().find(|field| field.label == label).expect("a form asks only for its own fields")
    }
}

impl Field {
    pub fn new(
        label: &'static str,
        flag: &'static str,
        kind: FieldKind,
        value: &str,
        hint: &'static str,
    ) -> Self {
        let mut field = Self {
            label,
            flag: Some(flag),
            kind,
            input: Input::default(),
            hint,
            marks: None,
            arguments: Ok(Arc::default()),
            is_edited: false,
            is_touched: false,
            is_hidden: false,
            overruled_by: None,
        };
        field.set(value);
        field
    }

    pub fn choice(label: &'static str, flag: &'static str, choices: &[(&str, &str)], value: &str) -> Self {
        let choices = choices.iter().map(|&(label, value)| (label.into(), value.into())).collect();
        Self::new(label, flag, FieldKind::Choice(choices), value, "")
    }

    pub fn without_argument(self) -> Self {
        Self { flag: None, arguments: Ok(Arc::default()), ..self }
    }

    pub fn label(&self) -> &'static str {
        self.label
    }

    pub fn value(&self) -> &str {
        self.input.value().trim()
    }

    pub fn set(&mut self, value: &str) {
        self.input = value.into();
        self.arguments = self.make_arguments();
    }

    /// Returns whether the field holds a suggested path, which is shown as selected and is replaced by typing.
    fn is_suggestion(&self) -> bool {
        matches!(self.kind, FieldKind::Path(_)) && !self.is_edited && !self.is_touched
    }

    /// Applies a key or a paste. Returns whether the text changed.
    pub(super) fn edit(&mut self, event: &crossterm::event::Event) -> bool {
        if self.is_suggestion() && input::inserts_text(event) {
            self.input.reset();
        }
        self.is_touched = true;
        let has_changed = input::edit(&mut self.input, event);
        if has_changed {
            self.is_edited = true;
            self.arguments = self.make_arguments();
        }
        has_changed
    }

    /// Selects the choice at `pick(current index, number of choices)`, wrapping around. Returns false if the field is
    /// not a choice.
    pub(super) fn choose(&mut self, pick: impl Fn(usize, usize) -> usize) -> bool {
        let FieldKind::Choice(choices) = &self.kind else { return false };
        let value = choices[pick(self.chosen(choices), choices.len()) % choices.len()].1.clone();
        self.set(&value);
        self.is_edited = true;
        true
    }

    fn chosen(&self, choices: &[(String, String)]) -> usize {
        choices.iter().position(|(_, value)| value == self.value()).unwrap_or(0)
    }

    pub(super) fn arguments(&self) -> Result<&[String]> {
        if self.is_hidden || self.overruled_by.is_some() {
            return Ok(&[]);
        }
        self.arguments.as_deref().map_err(Clone::clone)
    }

    fn make_arguments(&self) -> Result<Arc<[String]>> {
        let Some(flag) = self.flag.filter(|_| !self.value().is_empty()) else { return Ok(Arc::default()) };
        let values = match self.kind {
            FieldKind::Words => {
                shlex::split(self.value()).ok_or_else(|| failure!("{}: a quote is not closed", self.label))?
            }
            FieldKind::Path(_) => vec![command::operand(&paths::expanded(self.value()))],
            FieldKind::Text | FieldKind::Choice(_) => vec![self.value().into()],
        };
        let mut arguments = Vec::new();
        for value in values {
            if flag.is_empty() {
                arguments.push(value);
            } else if value.starts_with('-') {
                arguments.push(format!("{flag}={value}"));
            } else {
                arguments.extend([flag.into(), value]);
            }
        }
        Ok(arguments.into())
    }

    /// Draws the field on `row`. `index` is its position among the form's fields.
    pub(super) fn draw(&self, canvas: &mut Canvas, mut row: Rect, index: usize, is_current: bool) {
        canvas.clickable(row, Action::Pick(index as u64));
        let (pointer, style) = if is_current { ('▸', theme::KEY) } else { (' ', theme::DIM) };
        canvas.line(row.cut_left(LABEL_WIDTH - 1), Span::styled(format!("{pointer} {}", self.label), style));
        if let (FieldKind::Choice(choices), None) = (&self.kind, self.overruled_by) {
            return self.draw_choices(canvas, row, choices, index, is_current);
        }
        row.cut_left(1);
        match self.overruled_by {
            Some(reason) => canvas.line(row, Span::styled(reason, theme::DIM)),
            None => input::draw(canvas, row, &self.input, self.hint, is_current),
        }
        if is_current && self.is_suggestion() && self.overruled_by.is_none() {
            canvas.tint(row.cut_left(self.value().width() as u16), theme::SHADOW);
        }
    }

    fn draw_choices(
        &self,
        canvas: &mut Canvas,
        mut row: Rect,
        choices: &[(String, String)],
        index: usize,
        is_current: bool,
    ) {
        const MORE: &str = " …";
        const MORE_WIDTH: u16 = 2;
        let chosen = self.chosen(choices);
        let width = |(label, _): &(String, String)| label.len() as u16 + 2;
        // The next choice is in view too, to show where the arrow leads.
        let shown = &choices[..choices.len().min(chosen + 2)];
        let fits_from =
            |&first: &usize| shown[first..].iter().map(width).sum::<u16>() + 2 * MORE_WIDTH <= row.width;
        let first = (0..chosen).find(fits_from).unwrap_or(chosen);
        if first > 0 {
            canvas.line(row.cut_left(MORE_WIDTH), Span::styled(MORE, theme::DIM));
        }
        for (at, choice) in choices.iter().enumerate().skip(first) {
            if width(choice) + MORE_WIDTH > row.width && at > chosen {
                return canvas.line(row, Span::styled(MORE, theme::DIM));
            }
            let cell = row.cut_left(width(choice));
            let style = if at == chosen { theme::cursor(is_current) } else { theme::DIM };
            canvas.line(cell, Span::styled(format!(" {} ", choice.0), style));
            canvas.clickable(cell, Action::PickCell(index, at));
        }
    }
}
