//! Changing or adding a key of the metadata, with a value that is typed or in a file.

use std::path::PathBuf;
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Span;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::edit::{self, Change, KeyChange};
use crate::compute::control::Control;
use crate::display::human;
use crate::engine::Query;
use crate::error::{Result, bail};
use crate::format::metadata::Value;
use crate::tui::dialogs::command;
use crate::tui::dialogs::form::{Field, FieldKind, Form, Purpose};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::effect::{JobKind, JobRequest};
use crate::tui::widgets::cursor::Cursor;

/// A value of up to this length is shown from its start.
const SHORT: usize = 80;
/// A longer value is not edited on one line.
const LONGEST_TYPED: usize = 2000;

#[derive(clap::Parser)]
struct KeyArguments {
    #[arg(long)]
    key: Option<String>,
    #[arg(long, default_value = "")]
    value: String,
    #[arg(long)]
    file: Option<PathBuf>,
}

struct KeyForm {
    checkpoint: Arc<Checkpoint>,
    /// The key to change, or `None` if the user types the key in the form too.
    key: Option<String>,
    is_from_file: bool,
}

/// Returns `value` as text for a one-line field. Returns `None` if it is too long, has unprintable characters, or has
/// whitespace at either end, which the field would trim.
pub fn as_typed(value: &Value) -> Option<String> {
    let is_large = value.as_array().is_some_and(|array| array.len() > LONGEST_TYPED);
    let text = if is_large { return None } else { value.to_string() };
    (text.len() <= LONGEST_TYPED && !text.contains(human::is_unprintable) && text.trim() == text)
        .then_some(text)
}

pub fn change_form(checkpoint: &Arc<Checkpoint>, key: &str, old: &str) -> Form {
    let fields = vec![Field::new("Value", "--value", FieldKind::Text, old, "empty")];
    let setting = KeyForm { checkpoint: checkpoint.clone(), key: Some(key.into()), is_from_file: false };
    Form::new(format!("Change {key}"), setting, fields, 1)
}

pub fn load_form(checkpoint: &Arc<Checkpoint>, key: &str) -> Form {
    let fields = vec![Field::new(
        "From file",
        "--file",
        FieldKind::Path(Vec::new()),
        "",
        "a text file; Tab completes",
    )];
    let setting = KeyForm { checkpoint: checkpoint.clone(), key: Some(key.into()), is_from_file: true };
    Form::new(format!("Load {key}"), setting, fields, 1)
}

pub fn add_form(checkpoint: &Arc<Checkpoint>) -> Form {
    let fields = vec![
        Field::new(
            "Key",
            "--key",
            FieldKind::Text,
            "",
            "such as tokenizer.chat_template, config.rope_theta or my.ratio:f32",
        ),
        Field::new("Value", "--value", FieldKind::Text, "", "text, unless the key ends in a type"),
        Field::new(
            "From file",
            "--file",
            FieldKind::Path(Vec::new()),
            "",
            "none; or a text file with the value",
        ),
    ];
    Form::new(
        "Add a key".into(),
        KeyForm { checkpoint: checkpoint.clone(), key: None, is_from_file: false },
        fields,
        1,
    )
}

impl KeyForm {
    /// Returns the change that the arguments describe, or `None` while the key or the file is missing.
    fn change(&self, arguments: &[String]) -> Result<Option<Change>> {
        let KeyArguments { key, value, file } = command::parse(arguments)?;
        let Some(key) = self.key.clone().or(key) else { return Ok(None) };
        Ok(match file {
            Some(path) => Some(Change::SetFile { key, path }),
            None if self.is_from_file => None,
            None => Some(Change::Set { key, value }),
        })
    }
}

impl Purpose for KeyForm {
    fn command(&self) -> Option<Vec<String>> {
        None
    }

    fn preview(&self, canvas: &mut Canvas, mut area: Rect, arguments: Vec<String>, _: Cursor) {
        let hint = "Nothing is written until you press W.";
        let Ok(Some(change)) = self.change(&arguments) else { return canvas.note(area, hint, theme::DIM) };
        let Some(found) = canvas.answer(area, KeyPreview(self.checkpoint.clone(), change)) else { return };
        if let Some(KeyChange { old, new, .. }) = &*found {
            for (label, text, style) in [("was ", old, theme::PLAIN), ("now ", new, theme::GOOD)] {
                let on_one_line =
                    human::joined(text.as_deref().unwrap_or("not there").lines().map(str::trim), " ");
                let text = human::truncate(&on_one_line, usize::from(area.width).saturating_sub(4));
                canvas
                    .line(area.cut_top(1), vec![Span::styled(label, theme::DIM), Span::styled(text, style)]);
            }
        }
        canvas.note(area, hint, theme::DIM);
    }

    fn job_kind(&self) -> JobKind {
        JobKind::Change
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<JobRequest> {
        match self.change(arguments)? {
            Some(change) => super::prepared(&self.checkpoint, change),
            None if self.is_from_file => bail!("Name the file."),
            None => bail!("Name the key."),
        }
    }
}

/// The query for what a change would do to its key.
#[derive(Hash)]
struct KeyPreview(Arc<Checkpoint>, Change);

impl Query for KeyPreview {
    type Answer = Option<KeyChange>;
    const IS_KEPT: bool = false;

    fn answer(&self, _: &Control) -> Result<Self::Answer> {
        let view = edit::apply(&self.0, std::slice::from_ref(&self.1))?;
        let Some(mut change) = view.edit().and_then(|(edit, _)| edit.keys.last().cloned()) else {
            return Ok(None);
        };
        // Long texts, such as templates, often start alike.
        if change.old.as_ref().is_some_and(|old| old.len() > SHORT)
            && let (Some(old), Some(new)) = (text_of(&self.0, &change.key), text_of(&view, &change.key))
        {
            let start = start_of_difference(&old, &new);
            let mark = if start > 0 { "…" } else { "" };
            let shown = |text: &str| format!("{mark}{}", human::truncate(&text[start..], LONGEST_TYPED));
            change.old = Some(shown(&old));
            change.new = Some(shown(&new));
        }
        Ok(Some(change))
    }
}

fn text_of(checkpoint: &Checkpoint, key: &str) -> Option<String> {
    let early = checkpoint.flat_listing().text(key).map(String::from);
    early.or_else(|| checkpoint.late_listing().0.text(key).map(String::from))
}

/// Returns a byte offset about 20 bytes before the first difference between `old` and `new`.
fn start_of_difference(old: &str, new: &str) -> usize {
    const CONTEXT: usize = 20;
    let shared = human::common_start(old.as_bytes(), new.as_bytes());
    old.floor_char_boundary(shared.saturating_sub(CONTEXT))
}
