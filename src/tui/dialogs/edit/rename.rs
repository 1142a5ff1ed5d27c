//! Renaming tensors by a rule, with what it does shown as it is typed.

use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::checkpoint::Checkpoint;
use crate::checkpoint::edit::{self, Change, Rename};
use crate::compute::control::Control;
use crate::display::human;
use crate::engine::Query;
use crate::error::{Result, bail};
use crate::tui::dialogs::command;
use crate::tui::dialogs::form::{Field, FieldKind, Form, Purpose};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::Pane;
use crate::tui::events::effect::{JobKind, JobRequest};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table, fitted};

/// The most renamed tensors that the preview lists. The rest are only counted.
const LISTED: usize = 2000;

#[derive(clap::Parser)]
struct RenameArguments {
    #[arg(long)]
    find: Option<String>,
    #[arg(long, default_value = "")]
    replacement: String,
}

struct RenameForm(Arc<Checkpoint>);

/// Returns the rename form, prefilled with a rule for `name`: a tensor's full name, or a group's prefix.
pub fn form(checkpoint: &Arc<Checkpoint>, name: &str, is_group: bool) -> Form {
    let (find, replacement) = match name {
        "" => Default::default(),
        _ if is_group => (format!("^{}\\.", regex::escape(name)), format!("{name}.")),
        _ => (format!("^{}$", regex::escape(name)), name.into()),
    };
    let fields = vec![
        Field::new("Find", "--find", FieldKind::Text, &find, r"a regular expression, such as ^_orig_mod\."),
        Field::new(
            "With",
            "--replacement",
            FieldKind::Text,
            &replacement.replace('$', "$$"),
            r"nothing; \1 stands for a group",
        ),
    ];
    Form::new("Rename tensors".into(), RenameForm(checkpoint.clone()), fields, 14)
}

fn rule(arguments: &[String]) -> Result<Option<Rename>> {
    let RenameArguments { find, replacement } = command::parse(arguments)?;
    if replacement.contains('=') {
        bail!("A new name cannot have = in it.");
    }
    find.map(|find| format!("{find}={replacement}").parse()).transpose()
}

impl Purpose for RenameForm {
    fn command(&self) -> Option<Vec<String>> {
        None
    }

    fn preview(&self, canvas: &mut Canvas, mut area: Rect, arguments: Vec<String>, scroll: Cursor) {
        let rule = match rule(&arguments) {
            Ok(Some(rule)) => rule,
            Ok(None) => {
                return canvas.note(
                    area,
                    "Type what to find, and the names that it changes are listed here.",
                    theme::DIM,
                );
            }
            Err(cause) => return canvas.note(area, &cause.to_string(), theme::BAD),
        };
        let Some(found) = canvas.answer(area, RenameQuery(self.0.clone(), rule)) else { return };
        if found.count == 0 {
            return canvas.note(area, "No name changes yet. Ctrl-U clears a field.", theme::DIM);
        }
        let count = format!(
            "{} of {}",
            human::grouped(found.count as u64),
            human::counted(self.0.entries.len(), "name")
        );
        canvas.line(area.cut_top(1), vec![Span::styled(count, theme::STRONG), " would change".into()]);
        if let Some(refusal) = &found.refusal {
            area = canvas.paragraph(area, refusal, theme::BAD);
        }
        let names = &found.names[scroll.at.min(found.names.len())..];
        let columns = [Column::text("from", area.width.saturating_sub(2) / 2, 1), Column::text("to", 1, 0)];
        Table { columns: &columns, len: names.len(), cursor: None, sorted: None }.draw(
            canvas,
            area,
            |row, column, width| {
                let (old, new) = &names[row];
                if column == 0 {
                    fitted(old, width).into()
                } else {
                    Line::styled(fitted(new, width), theme::GOOD)
                }
            },
        );
        canvas.drawn.pane_sizes[Pane::Dialog as usize].len = found.names.len();
    }

    fn job_kind(&self) -> JobKind {
        JobKind::Change
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<JobRequest> {
        let Some(rule) = rule(arguments)? else { bail!("Type what to find.") };
        super::prepared(&self.0, Change::Rename(rule))
    }
}

#[derive(Hash)]
struct RenameQuery(Arc<Checkpoint>, Rename);

struct RenamePreview {
    count: usize,
    /// The old and new names of the first `LISTED` renamed tensors.
    names: Vec<(String, String)>,
    /// Why the rule cannot be applied, for example because two tensors would get the same name.
    refusal: Option<String>,
}

impl Query for RenameQuery {
    type Answer = RenamePreview;
    const IS_KEPT: bool = false;

    fn answer(&self, control: &Control) -> Result<RenamePreview> {
        let Self(checkpoint, rule) = self;
        let mut renamed = RenamePreview { count: 0, names: Vec::new(), refusal: None };
        for &entry in checkpoint.by_name() {
            control.check()?;
            let old = &*checkpoint.entries[entry].name;
            let new = rule.apply(old);
            if new == old {
                continue;
            }
            renamed.count += 1;
            if renamed.names.len() < LISTED {
                renamed.names.push((old.into(), new.into()));
            }
        }
        if renamed.count > 0 {
            renamed.refusal =
                edit::apply(checkpoint, &[Change::Rename(rule.clone())]).err().map(|cause| cause.to_string());
        }
        Ok(renamed)
    }
}
