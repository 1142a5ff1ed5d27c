//! `extract`: saves the change from a base to its fine-tune as a PEFT adapter, and reports how much of it is kept.

use std::ffi::OsString;
use std::io::Write;

use serde::Serialize;

use super::flags::{Style, keep_until_exit};
use super::table::PrintedTable;
use super::{console, failure};
use crate::display::human::{self, printable};
use crate::engine::signals;
use crate::error::Result;
use crate::output::extract::{Extracted, Extraction, KeptEnergy};
use crate::output::json;
use crate::request::extract::ExtractArguments;
use crate::request::reading::Reading;

/// Rows that are shown after an adapter was written.
const ROWS: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tenzr-tui extract base/ tuned/ --rank 32 -o adapter/\n  \
    tenzr-tui extract base/ tuned/ --rank 8 -t self_attn --dry-run")]
pub struct ExtractCommand {
    /// The model that the adapter is for
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    base: OsString,
    /// The fine-tuned model
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    tuned: OsString,
    #[command(flatten)]
    arguments: ExtractArguments,
    #[command(flatten)]
    style: Style,
}

#[derive(Serialize)]
struct ExtractReport<'a> {
    bytes: u64,
    energy: f64,
    unchanged: usize,
    files: Vec<String>,
    notes: &'a [String],
    tensors: &'a [KeptEnergy],
}

pub fn run(request: &ExtractCommand, reading: &Reading, out: &mut impl Write) -> Result<()> {
    let is_dry_run = request.arguments.dry_run;
    let models =
        [reading.open_first(std::slice::from_ref(&request.base))?, reading.open_other(&request.tuned)?];
    models.iter().for_each(|model| console::say_problems(&model.problems));
    signals::on_termination(|| ())?;
    let extracted = console::with_progress(|control| {
        let extraction = Extraction::plan(models.map(keep_until_exit), &request.arguments.options())?;
        extraction.check_destination()?;
        let extracted = extraction.run(control)?;
        let notes =
            if is_dry_run { extracted.plan.notes.clone() } else { extracted.plan.write(control)?.notes };
        Ok((extracted, notes))
    });
    let (extracted, notes) = match extracted {
        Err(error) if is_dry_run => return failure::print_refusal(error, request.style.json, out),
        other => other?,
    };
    if request.style.json {
        let Extracted { plan, tensors, energy, unchanged } = &extracted;
        let files = plan.paths().map(|path| path.display().to_string()).collect();
        let report = ExtractReport {
            bytes: plan.bytes(),
            energy: *energy,
            unchanged: *unchanged,
            files,
            notes: &notes,
            tensors,
        };
        json::write(&mut *out, &report)?;
    } else {
        print(&extracted, is_dry_run, out)?;
    }
    out.flush()?;
    notes.iter().for_each(|note| console::say("note", note));
    Ok(())
}

fn print(extracted: &Extracted, is_dry_run: bool, out: &mut impl Write) -> Result<()> {
    let action = if is_dry_run { "Would write" } else { "Wrote" };
    writeln!(out, "{action} {}. It {}", printable(&extracted.plan.describe_files()), extracted.summary())?;
    let mut rows: Vec<&KeptEnergy> = extracted.tensors.iter().collect();
    rows.sort_by(|a, b| a.energy.total_cmp(&b.energy));
    let mut table = PrintedTable::new(&["tensor, least kept first", ">rank", ">energy kept"]);
    for kept in rows.into_iter().take(if is_dry_run { usize::MAX } else { ROWS }) {
        let rank = kept.rank.map_or("whole".into(), |rank| human::grouped(rank as u64));
        table.add([kept.name.clone(), rank, format!("{:.1} %", 100.0 * kept.energy)]);
    }
    Ok(table.print(out)?)
}
