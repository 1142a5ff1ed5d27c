//! `series`: a training run, or several variants of a model, side by side.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use super::flags::Style;
use super::table::PrintedTable;
use super::{console, ignore_closed_pipe};
use crate::analysis::series::{Series, SeriesInputs, StepColumn};
use crate::compute::control::Control;
use crate::display::human;
use crate::engine::signals;
use crate::error::{Result, bail};
use crate::importance::ImportanceMatrix;
use crate::llama_cpp::Measurement;
use crate::output::json;
use crate::output::series::{SeriesFile, SeriesReport, SummaryTable, findings, quality_note, unmeasured};
use crate::request::measure::Measuring;
use crate::request::reading::Reading;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tenzr-tui series run/\n  \
    tenzr-tui series model-*.gguf --against original/ --measure text.txt -o card.md")]
pub struct SeriesCommand {
    /// A run's folder, or several models
    #[arg(required = true, value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<OsString>,
    /// Measure each from this model, and not from the one before it
    #[arg(long, value_name = "REF", value_hint = clap::ValueHint::AnyPath)]
    against: Option<OsString>,
    /// Also weigh the errors by this importance matrix
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    imatrix: Option<OsString>,
    #[command(flatten)]
    measuring: Measuring,
    /// Also save the report, as .md, .csv or .json
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    style: Style,
}

/// Runs `series`. If a step cannot be read, the others are still reported, and the command then fails.
pub fn run(request: &SeriesCommand, reading: &Reading, out: &mut impl Write) -> Result<()> {
    let series = Series::new(inputs(request, reading)?);
    let file = match &request.output {
        Some(path) => Some(SeriesFile::new(path, request.force, &series)?),
        None => None,
    };
    let text = request.measuring.text(request.output.as_deref())?;
    let measurement =
        text.map(|text| Measurement::of_series(&series, &text, &Control::default())).transpose()?;
    console::with_progress(|control| series.update(control))?;
    signals::on_termination(|| ())?;
    if let Some(measurement) = measurement {
        console::say("note", measurement.disk_note());
        console::with_progress(|control| measurement.fill_series(&series, control))?;
    }
    let trouble = |column: &StepColumn| column.trouble().or(unmeasured(column)).map(String::from);
    let troubles: Vec<String> = series.table().columns.iter().filter_map(trouble).collect();
    let is_any_read = series.table().columns.iter().any(|column| column.trouble().is_none());
    if is_any_read {
        if let Some(file) = file {
            file.save(&series)?;
        }
        ignore_closed_pipe(print(&series, request.style, out))?;
    }
    match &troubles[..] {
        [] => Ok(()),
        [only] => bail!("{only}"),
        [first, ..] => bail!("{first} ({} failed)", human::counted(troubles.len(), "checkpoint")),
    }
}

fn inputs(request: &SeriesCommand, reading: &Reading) -> Result<SeriesInputs> {
    reading.require_fit_for_series(request.against.is_some())?;
    let mut inputs =
        SeriesInputs { paths: request.paths.clone(), options: reading.options(), ..SeriesInputs::default() };
    if let Some(address) = &request.against {
        let reference = reading.open_first(std::slice::from_ref(address))?;
        console::say_problems(&reference.problems);
        reference.require_all_files(&[])?;
        inputs.reference = Some(Arc::new(reference));
    }
    if let Some(address) = &request.imatrix {
        inputs.importance = Some(Arc::new(ImportanceMatrix::open(address)?));
    }
    Ok(inputs)
}

fn print(series: &Series, style: Style, out: &mut impl Write) -> Result<()> {
    let table = series.table();
    if style.json {
        return json::write(out, &SeriesReport::of(series, &table));
    }
    for finding in findings(series, &table) {
        writeln!(out, "{}", human::printable(&finding))?;
    }
    let SummaryTable { headings, rows } = SummaryTable::of(series, &table);
    let mut printed = PrintedTable::new(&headings.iter().map(|heading| &**heading).collect::<Vec<_>>());
    for row in rows {
        printed.add(row);
    }
    printed.print(out)?;
    if series.inputs.reference.is_some() {
        writeln!(out, "{}.", quality_note(&table))?;
    }
    Ok(())
}
