//! `cast`: writes the new model, and reports its size and the error in each tensor.

use std::io::Write;

use serde::Serialize;

use super::flags::{Paths, Style};
use super::table::PrintedTable;
use super::{console, failure};
use crate::analysis::rounding::Loss;
use crate::display::human::{self, printable, significant};
use crate::engine::signals;
use crate::error::Result;
use crate::output::{Piece, Plan, Written, cast, json};
use crate::request::calibrate::CalibratedCast;
use crate::request::reading::Reading;
use crate::request::remedy;

/// Rows that are shown after a model was written.
const ROWS: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tenzr-tui cast model/ --to BF16 -o half/\n  \
    tenzr-tui cast model/ --to Q4_K_M -o model.gguf\n  \
    tenzr-tui cast model.gguf --size 4.2G --imatrix imatrix.gguf -o small.gguf\n  \
    tenzr-tui cast model/ --size 4.2G --calibrate text.txt -o best.gguf\n  \
    tenzr-tui cast model.gguf --to Q4_K_S --to '*.ffn_down.*=Q6_K' --dry-run")]
pub struct CastCommand {
    #[command(flatten)]
    model: Paths,
    #[command(flatten)]
    arguments: CalibratedCast,
    #[command(flatten)]
    style: Style,
}

#[derive(Serialize)]
struct CastReport<'a> {
    bytes: u64,
    bits_per_weight: f64,
    files: Vec<String>,
    /// Why the cast would stop.
    refusal: Option<String>,
    notes: &'a [String],
    tensors: Vec<TensorCost<'a>>,
}

#[derive(Serialize)]
struct TensorCost<'a> {
    name: &'a str,
    from: &'a str,
    to: &'a str,
    bytes: u64,
    overflow: u64,
    underflow: u64,
    nan: u64,
    inf: u64,
    rmse: f64,
    max_abs: f64,
    rel_l2: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    weighted_rel_l2: Option<f64>,
    note: Option<&'a str>,
    #[serde(skip)]
    loss: &'a Loss,
}

impl<'a> TensorCost<'a> {
    fn of((piece, loss): (&'a Piece, &'a Loss)) -> Self {
        Self {
            name: &piece.name,
            from: &piece.from,
            to: piece.to(),
            bytes: piece.bytes(),
            overflow: loss.misfits.overflow,
            underflow: loss.underflow,
            nan: loss.nan,
            inf: loss.inf,
            rmse: loss.error.rmse(),
            max_abs: loss.error.max_abs,
            rel_l2: loss.error.rel_l2(),
            weighted_rel_l2: loss.weighted_rel_l2(),
            note: piece.note,
            loss,
        }
    }
}

pub fn run(
    CastCommand { model, arguments, style }: &CastCommand,
    reading: &Reading,
    out: &mut impl Write,
) -> Result<()> {
    let (options, is_dry_run) = (arguments.cast.options()?, arguments.cast.dry_run);
    let source = model.open(reading)?;
    signals::on_termination(|| ())?;
    let plan =
        match console::with_progress(|control| match arguments.calibration(&source, &control.quiet())? {
            Some(calibration) => {
                console::say("note", calibration.disk_note());
                calibration.run(control)
            }
            None => cast::plan(&source, &options, &control.quiet()),
        }) {
            Err(error) if is_dry_run => return failure::print_refusal(error, style.json, out),
            planned => planned?,
        };
    let Written { losses, notes } =
        console::with_progress(
            |control| {
                if is_dry_run { plan.measure(control) } else { plan.write(control) }
            },
        )?;
    let mut tensors: Vec<TensorCost> = plan.pieces.iter().zip(&losses).map(TensorCost::of).collect();
    tensors.sort_by(|a, b| human::natural_order(a.name, b.name));
    let in_the_way = if is_dry_run { plan.check_destination().err() } else { None };
    let refusal = in_the_way.or(plan.refusal(&losses)).as_ref().map(remedy::explained_for_command);
    if style.json {
        let files = plan.paths().map(|path| path.display().to_string()).collect();
        let bytes = plan.bytes();
        let bits_per_weight = plan.bits_per_weight();
        json::write(
            &mut *out,
            &CastReport { bytes, bits_per_weight, files, refusal, notes: &notes, tensors },
        )?;
    } else {
        let action = match refusal {
            Some(cause) => format!("Would stop: {}.\nOtherwise", printable(&cause)),
            None if is_dry_run => "Would write".into(),
            None => "Wrote".into(),
        };
        print_summary(&action, &plan, source.file_bytes(), &losses, out)?;
        tensors.sort_by(|a, b| a.loss.worst_first(b.loss));
        if !is_dry_run {
            tensors.retain(|row| row.max_abs > 0.0 || row.overflow > 0);
            tensors.truncate(ROWS);
        }
        print_table(&tensors, out)?;
    }
    out.flush()?;
    for note in &notes {
        console::say("note", note);
    }
    Ok(())
}

fn print_summary(
    action: &str,
    plan: &Plan,
    before: u64,
    losses: &[Loss],
    out: &mut impl Write,
) -> Result<()> {
    let files = plan.describe_files();
    writeln!(
        out,
        "{action} {}, from {}; {}",
        printable(&files),
        human::bytes(before),
        plan.describe_cost(losses)
    )?;
    for line in plan.conversions() {
        writeln!(out, "  {}", printable(&line))?;
    }
    Ok(())
}

fn print_table(rows: &[TensorCost], out: &mut impl Write) -> Result<()> {
    let is_weighted = rows.iter().any(|row| row.weighted_rel_l2.is_some());
    let mut headings = vec!["tensor, largest error first", "from", "to", ">size"];
    if is_weighted {
        headings.push(">weighted");
    }
    headings.extend([">rel. error", ">rmse", ">max error", ">overflow", ">underflow"]);
    let mut table = PrintedTable::new(&headings);
    for row in rows {
        let mut cells = vec![row.name.into(), row.from.into(), row.to.into(), human::bytes(row.bytes)];
        if is_weighted {
            cells.push(row.weighted_rel_l2.map_or(String::new(), |error| significant(error, 3)));
        }
        cells.extend([row.rel_l2, row.rmse, row.max_abs].map(|figure| significant(figure, 3)));
        cells.extend([row.overflow, row.underflow].map(human::grouped));
        table.add(cells);
    }
    Ok(table.print(out)?)
}
