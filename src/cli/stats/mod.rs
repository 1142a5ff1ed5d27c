//! `stats`: exact statistics of tensors.

mod near;

use std::io::Write;

use rayon::prelude::*;
use serde::Serialize;

use super::flags::{Paths, Selection, Style};
use super::groups::GroupFlag;
use super::table::PrintedTable;
use super::{console, ignore_closed_pipe};
use crate::analysis::census::Census;
use crate::analysis::histogram::{Histogram, full_range, histogram};
use crate::analysis::moments::{Moments, extremes, moments};
use crate::analysis::quantiles::quantiles;
use crate::analysis::rows::{self, Ranking};
use crate::checkpoint::Checkpoint;
use crate::codec::{Element, Number};
use crate::compute::control::Control;
use crate::description::{Description, row_tokens};
use crate::display::human::{self, significant};
use crate::error::{About, Result, bail};
use crate::output::groups::{self, GroupRow};
use crate::output::json;
use crate::request::reading::Reading;
use crate::tensor::Tensor;
use near::{NearRow, RowToken};

/// Significant digits in a table.
const DIGITS: usize = 5;
/// The columns of the longest bar of a histogram.
const BAR_WIDTH: usize = 40;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tenzr-tui stats model/ -t '*.down_proj.*' --hist 20 --quantiles 0.01,0.5,0.99\n  \
    tenzr-tui stats model.gguf -t token_embd.weight --rows 20\n  \
    tenzr-tui stats model.gguf -t token_embd.weight --near ' Paris'"
)]
pub struct StatsCommand {
    #[command(flatten)]
    model: Paths,
    #[command(flatten)]
    selection: Selection,
    /// Count the values in N equal bins, from the least to the greatest
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    hist: Option<u32>,
    /// Exact quantiles, each from 0 to 1
    #[arg(long, value_name = "Q,Q", value_delimiter = ',', value_parser = share)]
    quantiles: Vec<(String, f64)>,
    /// The N weakest and N strongest rows of each matrix by norm, with their tokens for an embedding or head
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rows: Option<u32>,
    /// List the rows with the highest cosine to this one, given by its number or its token; --rows says how many
    #[arg(long, value_name = "ROW", allow_hyphen_values = true)]
    near: Option<String>,
    #[command(flatten)]
    groups: GroupFlag,
    #[command(flatten)]
    style: Style,
}

/// Parses a quantile. Also returns it as it was typed, which is its key in JSON.
fn share(text: &str) -> Result<(String, f64)> {
    match text.trim().parse() {
        Ok(share @ 0.0..=1.0) => Ok((text.trim().into(), share)),
        _ => bail!("a quantile is a number from 0 to 1"),
    }
}

#[derive(Serialize)]
struct StatsReport<'a> {
    tensors: &'a [TensorStats<'a>],
    unreadable: &'a [&'a str],
}

#[derive(Serialize)]
struct TensorStats<'a> {
    name: &'a str,
    dtype: &'a str,
    elements: u64,
    min: Option<Exact>,
    max: Option<Exact>,
    mean: Option<f64>,
    std: Option<f64>,
    l2: Option<f64>,
    zeros: u64,
    nan: u64,
    inf: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    histogram: Option<Histogram>,
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_map")]
    quantiles: Vec<(&'a str, Option<Exact>)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    weakest_rows: Vec<RowNorm>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    strongest_rows: Vec<RowNorm>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    by: Vec<GroupRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nearest_rows: Option<Vec<NearRow>>,
}

/// One of a tensor's values. An integer keeps all of its digits.
#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum Exact {
    Integer(i128),
    Float(f64),
}

impl From<Number> for Exact {
    fn from(number: Number) -> Self {
        match number {
            Number::Integer(value) => Self::Integer(value),
            other => Self::Float(other.to_f64()),
        }
    }
}

#[derive(Serialize)]
struct RowNorm {
    index: u64,
    l2: f64,
    #[serde(flatten)]
    token: Option<RowToken>,
}

fn as_map<S: serde::Serializer>(pairs: &[(&str, Option<Exact>)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().copied())
}

/// Runs `stats`. If a tensor cannot be read, the others are still reported, and the command then fails.
pub fn run(request: &StatsCommand, reading: &Reading, out: &mut impl Write) -> Result<()> {
    let checkpoint = &*request.model.open(reading)?;
    // Without a selection, `--near` is about the embedding.
    let by_default = request.near.is_some() && request.selection.tensors.is_empty();
    let chosen = match by_default.then(|| Description::of(checkpoint).embedding(checkpoint)).flatten() {
        Some(embedding) => vec![embedding].into_iter(),
        None => checkpoint.select(&request.selection.tensors)?.into_iter(),
    };
    let (readable, unreadable_entries): (Vec<_>, Vec<_>) =
        chosen.partition(|&index| checkpoint.is_readable(index));
    let measured = console::with_progress(|control| {
        let extras = [
            request.hist.is_some(),
            request.groups.by.is_some(),
            !request.quantiles.is_empty(),
            request.rows.is_some() || request.near.is_some(),
            request.near.is_some(),
        ];
        let passes = 1 + extras.into_iter().map(u64::from).sum::<u64>();
        let bytes =
            readable.iter().map(|&index| checkpoint.entries[index].bytes).fold(0, u64::saturating_add);
        control.expect(bytes.saturating_mul(passes));
        let measure_one = |&index: &usize| {
            let tensor = checkpoint.tensor(index)?;
            // The description is only built when it is needed, since there may be a million tensors.
            measure(checkpoint, index, &tensor, request, control)
                .or_else(|cause| Err(cause).about(checkpoint.describe(index)))
        };
        // Make each tensor its own task, so that no thread has a queue of downloads while the others are idle.
        readable.par_iter().with_max_len(1).map(measure_one).collect::<Result<Vec<_>>>()
    });
    checkpoint.verify()?;
    let measured = measured?;
    request.groups.require_any(measured.iter().map(|tensor| &tensor.by))?;
    let unreadable: Vec<&str> =
        unreadable_entries.iter().map(|&index| &*checkpoint.entries[index].name).collect();
    if request.style.json {
        ignore_closed_pipe(json::write(out, &StatsReport { tensors: &measured, unreadable: &unreadable }))?;
    } else {
        ignore_closed_pipe(print(&measured, request, out))?;
    }
    if let Some(Err(cause)) = unreadable_entries.first().map(|&index| checkpoint.tensor(index)) {
        bail!("{cause} ({} cannot be read)", human::counted(unreadable_entries.len(), "tensor"));
    }
    checkpoint.require_all_files(&request.selection.tensors)
}

fn measure<'a>(
    checkpoint: &'a Checkpoint,
    index: usize,
    tensor: &Tensor,
    request: &'a StatsCommand,
    control: &Control,
) -> Result<TensorStats<'a>> {
    let found = moments(tensor, control)?;
    let if_any = |value| (found.finite > 0).then_some(value);
    let extremes = if found.finite > 0 { Some(extremes(tensor, &found, control)?) } else { None };
    let (histogram, quantiles) = distribution(tensor, &found, request, control)?;
    let quantile =
        |(at, (key, _)): (usize, &'a (String, f64))| (&**key, quantiles.get(at).map(|&value| value.into()));
    let [weakest_rows, strongest_rows] = match request.rows {
        Some(count) if rows::has_rows(tensor) && request.near.is_none() => {
            extreme_rows(checkpoint, index, &rows::row_norms(tensor, control)?, count as usize)
        }
        _ => Default::default(),
    };
    let near = request.near.as_deref().filter(|_| rows::has_rows(tensor));
    let nearest_rows = near.map(|row| near::find(checkpoint, index, row, request.rows, control));
    Ok(TensorStats {
        name: &checkpoint.entries[index].name,
        dtype: checkpoint.entries[index].type_name(),
        elements: tensor.len(),
        min: extremes.map(|[min, _]| min.into()),
        max: extremes.map(|[_, max]| max.into()),
        mean: if_any(found.mean),
        std: if_any(found.std),
        l2: if_any(found.l2()),
        zeros: found.zeros,
        nan: found.nan,
        inf: found.inf,
        histogram,
        quantiles: request.quantiles.iter().enumerate().map(quantile).collect(),
        weakest_rows,
        strongest_rows,
        by: request
            .groups
            .by
            .map_or(Ok(Vec::new()), |by| groups::of_entry(checkpoint, index, by, control))?,
        nearest_rows: nearest_rows.transpose()?,
    })
}

/// Returns the histogram and the quantiles that were asked for.
fn distribution(
    tensor: &Tensor,
    found: &Moments,
    request: &StatsCommand,
    control: &Control,
) -> Result<(Option<Histogram>, Vec<Number>)> {
    let bins = request.hist.map(|bins| bins as usize);
    let shares: Vec<f64> = request.quantiles.iter().map(|&(_, share)| share).collect();
    if bins.is_none() && shares.is_empty() {
        return Ok((None, Vec::new()));
    }
    let range = full_range(found);
    if let Some(census) = Census::of(tensor, control)? {
        return Ok((bins.map(|bins| census.histogram(range, bins)), census.quantiles(&shares)));
    }
    let histogram = bins.map(|bins| histogram(tensor, range, bins, control)).transpose()?;
    if found.finite == 0 || shares.is_empty() {
        return Ok((histogram, Vec::new()));
    }
    Ok((histogram, quantiles(tensor, found.finite, &shares, control)?))
}

/// Returns the `count` rows with the smallest norms, and the `count` rows with the largest.
fn extreme_rows(checkpoint: &Checkpoint, entry: usize, norms: &[f64], count: usize) -> [Vec<RowNorm>; 2] {
    let tokens = row_tokens(checkpoint, entry);
    let row = |index: u64| RowNorm {
        index,
        l2: norms[index as usize],
        token: RowToken::of(tokens.as_ref(), index),
    };
    [Ranking::Weakest, Ranking::Strongest].map(|ranking| {
        rows::ranked(norms, (0..norms.len() as u64).collect(), ranking, count).into_iter().map(row).collect()
    })
}

fn print(measured: &[TensorStats], request: &StatsCommand, out: &mut impl Write) -> Result<()> {
    print_figures(measured, request, out)?;
    request.groups.print(measured.iter().map(|tensor| (tensor.name, &tensor.by[..])), out)?;
    for tensor in measured {
        let name = human::printable(tensor.name);
        if let Some(histogram) = &tensor.histogram {
            writeln!(out, "\n{name}")?;
            print_histogram(histogram, out)?;
        }
        if let Some(rows) = &tensor.nearest_rows {
            writeln!(out, "\n{name}: nearest rows")?;
            near::print(rows, out)?;
        }
        for (kind, rows) in [("weakest", &tensor.weakest_rows), ("strongest", &tensor.strongest_rows)] {
            if !rows.is_empty() {
                writeln!(out, "\n{name}: {kind} rows")?;
                print_rows(rows, out)?;
            }
        }
    }
    Ok(())
}

fn print_figures(measured: &[TensorStats], request: &StatsCommand, out: &mut impl Write) -> Result<()> {
    let shares: Vec<String> = request.quantiles.iter().map(|(key, _)| format!(">q {key}")).collect();
    let mut headings =
        vec!["name", "dtype", ">values", ">min", ">max", ">mean", ">std", ">l2", ">zeros", ">nan", ">inf"];
    headings.extend(shares.iter().map(String::as_str));
    let mut table = PrintedTable::new(&headings);
    let figure = |value: Option<Exact>| match value {
        Some(Exact::Integer(value)) => value.to_string(),
        Some(Exact::Float(value)) => significant(value, DIGITS),
        None => "-".into(),
    };
    for tensor in measured {
        let mut cells = vec![tensor.name.into(), tensor.dtype.into(), human::grouped(tensor.elements)];
        cells.extend([tensor.min, tensor.max].map(figure));
        cells.extend([tensor.mean, tensor.std, tensor.l2].map(|value| figure(value.map(Exact::Float))));
        cells.extend([tensor.zeros, tensor.nan, tensor.inf].map(human::grouped));
        cells.extend(tensor.quantiles.iter().map(|&(_, value)| figure(value)));
        table.add(cells);
    }
    Ok(table.print(out)?)
}

fn print_histogram(Histogram { edges, counts, .. }: &Histogram, out: &mut impl Write) -> Result<()> {
    let tallest = counts.iter().copied().max().unwrap_or(0).max(1);
    let mut table = PrintedTable::new(&[">from", ">to", ">count", ""]);
    for (edges, &count) in edges.windows(2).zip(counts) {
        let bar = human::bar(count as f64 / tallest as f64, BAR_WIDTH);
        table.add([significant(edges[0], DIGITS), significant(edges[1], DIGITS), human::grouped(count), bar]);
    }
    Ok(table.print(out)?)
}

/// Prints the row norms. Consecutive rows with the same norm, such as padding, share one line.
fn print_rows(listed: &[RowNorm], out: &mut impl Write) -> Result<()> {
    let mut table = PrintedTable::new(&[">row", ">l2", "token"]);
    for run in listed.chunk_by(|a, b| rows::is_alike((a.index, a.l2), (b.index, b.l2))) {
        let first = &run[0];
        let last = &run[run.len() - 1];
        let [first_token, last_token] = [first, last].map(|row| row.token.as_ref().map(RowToken::quoted));
        let tokens = rows::run_tokens(run.len() as u64, first_token.as_deref(), last_token.as_deref());
        table.add([rows::run_text(&(first.index..last.index + 1)), significant(first.l2, DIGITS), tokens]);
    }
    Ok(table.print(out)?)
}
