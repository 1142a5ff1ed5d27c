//! `cast`: the new file's size, and what each tensor lost.

use std::io::Write;

use serde::Serialize;

use super::console;
use super::flags::{Paths, Style};
use super::table::Table;
use crate::analysis::rounding::Loss;
use crate::dtype::DType;
use crate::error::Result;
use crate::human::{self, significant};
use crate::output::cast::{Cast, CastOptions};
use crate::output::json;
use crate::output::model::Piece;
use crate::request::reading::Reading;
use crate::signals;

/// Rows that are shown after a file was written.
const ROWS: usize = 10;

/// Write a model in other types, or show what that would cost
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tenzr-tui cast model/ --to F16 --dry-run\n  \
    tenzr-tui cast model.gguf --to Q4_K --to '*.ffn_down.*=Q6_K' -o small.gguf")]
pub struct Request {
    #[command(flatten)]
    model: Paths,
    #[command(flatten)]
    options: CastOptions,
    #[command(flatten)]
    style: Style,
}

#[derive(Serialize)]
struct Report<'a> {
    bytes: u64,
    /// Why the cast would stop.
    refusal: Option<&'a str>,
    notes: &'a [String],
    tensors: &'a [Row<'a>],
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    from: &'a str,
    to: DType,
    bytes: u64,
    overflow: u64,
    underflow: u64,
    rmse: f64,
    max_abs: f64,
    rel_l2: f64,
    note: Option<&'a str>,
    #[serde(skip)]
    loss: &'a Loss,
}

impl<'a> Row<'a> {
    fn of((piece, loss): (&'a Piece, &'a Loss)) -> Self {
        Self {
            name: &piece.name,
            from: &piece.from,
            to: piece.to(),
            bytes: piece.bytes(),
            overflow: loss.misfits.overflow,
            underflow: loss.underflow,
            rmse: loss.error.rmse(),
            max_abs: loss.error.max_abs,
            rel_l2: loss.error.rel_l2(),
            note: piece.note,
            loss,
        }
    }
}

pub fn run(
    Request { model, options, style }: &Request,
    reading: &Reading,
    out: &mut impl Write,
) -> Result<()> {
    let checkpoint = model.open(reading)?;
    let before = checkpoint.file_bytes();
    let cast = Cast::plan(checkpoint, options)?;
    signals::on_termination(|| ())?;
    let losses =
        console::with_progress(
            |control| if options.dry_run { cast.measure(control) } else { cast.run(control) },
        )?;
    let mut rows: Vec<Row> = cast.file.pieces.iter().zip(&losses).map(Row::of).collect();
    rows.sort_by(|a, b| human::natural_order(a.name, b.name));
    let refusal = cast.file.refusal(&losses);
    if style.json {
        json::write(
            &mut *out,
            &Report {
                bytes: cast.file.bytes,
                refusal: refusal.as_deref(),
                notes: &cast.file.notes,
                tensors: &rows,
            },
        )?;
    } else {
        let action = match &options.output {
            Some(path) if !options.dry_run => format!("Wrote {}:", path.display()),
            _ => refusal.map_or("Would write".into(), |cause| {
                format!("Would stop: {}.\nOtherwise", human::printable(&cause))
            }),
        };
        let total = Loss::total(&losses);
        writeln!(out, "{action} {}, from {}; {total}", human::bytes(cast.file.bytes), human::bytes(before))?;
        cast.file.conversions().iter().try_for_each(|line| writeln!(out, "  {}", human::printable(line)))?;
        rows.sort_by(|a, b| a.loss.worst_first(b.loss));
        if !options.dry_run {
            rows = rows.into_iter().filter(|row| row.max_abs > 0.0 || row.overflow > 0).take(ROWS).collect();
        }
        print(&rows, out)?;
    }
    out.flush()?;
    cast.file.notes.iter().for_each(|note| console::say("note", note));
    Ok(())
}

fn print(rows: &[Row], out: &mut impl Write) -> Result<()> {
    let headings = [
        "tensor, worst first",
        "from",
        "to",
        ">size",
        ">rel. error",
        ">rmse",
        ">max error",
        ">overflow",
        ">underflow",
    ];
    let mut table = Table::new(&headings);
    for row in rows {
        let cells =
            [row.name.into(), row.from.into(), row.to.to_string(), human::bytes(row.bytes)].into_iter();
        let cells = cells.chain([row.rel_l2, row.rmse, row.max_abs].map(|figure| significant(figure, 3)));
        table.add(cells.chain([row.overflow, row.underflow].map(human::grouped)));
    }
    Ok(table.print(out)?)
}
