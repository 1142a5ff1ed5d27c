//! `edit`: changes tensor names and metadata, and keeps the values.

use std::io::Write;
use std::sync::Arc;

use serde::Serialize;

use super::console;
use super::flags::{Paths, Style};
use crate::checkpoint::edit::{self, KeyChange};
use crate::compute::control::Control;
use crate::display::human::{self, counted, printable};
use crate::engine::signals;
use crate::error::{Result, bail};
use crate::output::{self, Plan, json};
use crate::request::edit::EditArguments;
use crate::request::reading::Reading;
use crate::request::remedy::explained_for_command;

/// Renamed and dropped tensors that are listed once the edit is written. A dry run lists them all.
const LISTED: usize = 5;

#[derive(clap::Args)]
#[command(after_help = "Changes apply in the order given, and each flag may be repeated.\n\nExamples:\n  \
    tenzr-tui edit model.gguf --set-file tokenizer.chat_template=fixed.jinja --in-place\n  \
    tenzr-tui edit model/ --set config.rope_theta=500000 --in-place\n  \
    tenzr-tui edit model/ --rename '^_orig_mod\\.=' --drop 'ema.*' -o clean/")]
pub struct EditCommand {
    #[command(flatten)]
    model: Paths,
    #[command(flatten)]
    arguments: EditArguments,
    #[command(flatten)]
    style: Style,
}

#[derive(Serialize)]
struct EditReport<'a> {
    bytes: u64,
    files: Vec<String>,
    /// Why the edit would stop.
    refusal: Option<String>,
    notes: &'a [String],
    keys: &'a [KeyChange],
    renamed: Vec<Renamed<'a>>,
    dropped: Vec<&'a str>,
}

#[derive(Serialize)]
struct Renamed<'a> {
    from: &'a str,
    to: &'a str,
}

pub fn run(
    EditCommand { model, arguments, style }: &EditCommand,
    reading: &Reading,
    out: &mut impl Write,
) -> Result<()> {
    let changes = &arguments.changes.0;
    let target = arguments.target();
    if changes.is_empty() && target.site.path().is_none() {
        bail!("no change was asked for; see --set, --set-file, --unset, --rename and --drop");
    }
    let base = model.open(reading)?;
    let view = Arc::new(edit::apply(&base, changes)?);
    let planned = output::edit::plan(&view, &target, &Control::default());
    let (plan, refusal) = match planned.and_then(|plan| plan.check_destination().map(|_| plan)) {
        Ok(plan) => (Some(plan), None),
        Err(error) if arguments.dry_run && error.is_refusal() => (None, Some(explained_for_command(&error))),
        Err(error) => return Err(error),
    };
    let notes = match &plan {
        None => Vec::new(),
        Some(plan) if arguments.dry_run => plan.notes.clone(),
        Some(plan) => {
            signals::on_termination(|| ())?;
            console::with_progress(|control| plan.write(control))?.notes
        }
    };
    let unchanged = edit::Edit::default();
    let edit = view.edit().map_or(&unchanged, |(edit, _)| edit);
    let report = EditReport {
        bytes: plan.as_ref().map_or(0, Plan::bytes),
        refusal,
        files: plan.iter().flat_map(Plan::paths).map(|path| path.display().to_string()).collect(),
        notes: &notes,
        keys: &edit.keys,
        renamed: edit.renamed(&base, &view).map(|(from, to)| Renamed { from, to }).collect(),
        dropped: edit.dropped(&base).map(|entry| &*base.entries[entry].name).collect(),
    };
    if style.json {
        json::write(&mut *out, &report)?;
    } else {
        let action = if arguments.dry_run { "Would write" } else { "Wrote" };
        if let Some(plan) = &plan {
            writeln!(out, "{action} {}", printable(&plan.describe_files()))?;
        }
        if let Some(refusal) = &report.refusal {
            writeln!(out, "Would stop: {}.", printable(refusal))?;
        }
        print_changes(&report, if arguments.dry_run { usize::MAX } else { LISTED }, out)?;
    }
    out.flush()?;
    for note in notes {
        console::say("note", note);
    }
    Ok(())
}

fn print_changes(report: &EditReport, most: usize, out: &mut impl Write) -> Result<()> {
    let shown = |value: &Option<String>| {
        value.as_deref().map_or("(none)".into(), |text| human::truncate(text, 40).to_string())
    };
    for KeyChange { key, old, new, file } in report.keys {
        let place = file.as_ref().map_or(String::new(), |file| format!(" in {file}"));
        writeln!(out, "  {}: {} → {}", printable(&format!("{key}{place}")), shown(old), shown(new))?;
    }
    let renamed = report.renamed.iter().map(|Renamed { from, to }| format!("{from} → {to}"));
    print_list("renamed", renamed, most, out)?;
    print_list("dropped", report.dropped.iter().map(ToString::to_string), most, out)
}

fn print_list(
    verb: &str,
    lines: impl ExactSizeIterator<Item = String>,
    most: usize,
    out: &mut impl Write,
) -> Result<()> {
    let count = lines.len();
    if count > 0 {
        writeln!(out, "  {} {verb}", counted(count, "tensor"))?;
    }
    for line in lines.take(most) {
        writeln!(out, "    {}", printable(&line))?;
    }
    if count > most {
        writeln!(out, "    and {} more", human::grouped((count - most) as u64))?;
    }
    Ok(())
}
