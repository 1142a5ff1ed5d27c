//! `stats`: exact statistics of tensors.

use std::io::Write;

use rayon::prelude::*;
use serde::Serialize;

use super::flags::{Paths, Selection, Style};
use super::table::Table;
use super::{console, unless_closed};
use crate::analysis::histogram::{Histogram, full_range, histogram};
use crate::analysis::moments::moments;
use crate::analysis::quantiles::quantiles;
use crate::checkpoint::Checkpoint;
use crate::control::Control;
use crate::error::{About, Result, bail};
use crate::human::{self, significant};
use crate::output::json;
use crate::request::reading::Reading;

/// Give statistics, histograms and quantiles over every value
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tenzr-tui stats model/ -t '*.down_proj.*' --hist 20 --quantiles 0.01,0.5,0.99"
)]
pub struct Request {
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
    #[command(flatten)]
    style: Style,
}

/// With its spelling, which is its key in JSON.
fn share(text: &str) -> Result<(String, f64)> {
    match text.trim().parse() {
        Ok(share @ 0.0..=1.0) => Ok((text.trim().into(), share)),
        _ => bail!("a quantile is a number from 0 to 1"),
    }
}

#[derive(Serialize)]
struct Report<'a> {
    tensors: &'a [Row<'a>],
    unreadable: &'a [&'a str],
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    dtype: &'a str,
    elements: u64,
    min: Option<f64>,
    max: Option<f64>,
    mean: Option<f64>,
    std: Option<f64>,
    l2: Option<f64>,
    zeros: u64,
    nan: u64,
    inf: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    histogram: Option<Histogram>,
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_map")]
    quantiles: Vec<(&'a str, Option<f64>)>,
}

fn as_map<S: serde::Serializer>(pairs: &[(&str, Option<f64>)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().copied())
}

/// A tensor without values spoils only its own row, and the exit status.
pub fn run(request: &Request, reading: &Reading, out: &mut impl Write) -> Result<()> {
    let checkpoint = &*request.model.open(reading)?;
    let chosen = checkpoint.select(&request.selection.tensors)?.into_iter();
    let (readable, spoiled): (Vec<_>, Vec<_>) =
        chosen.partition(|&index| checkpoint.entries[index].fault.is_none());
    let rows = console::with_progress(|control| {
        let passes = 1 + u64::from(request.hist.is_some()) + u64::from(!request.quantiles.is_empty());
        control.expect(readable.iter().map(|&index| checkpoint.entries[index].bytes * passes).sum());
        readable
            .par_iter()
            .map(|&index| measure(checkpoint, index, request, control))
            .collect::<Result<Vec<_>>>()
    });
    let rows = checkpoint.verify().and(rows)?;
    let unreadable: Vec<&str> = spoiled.iter().map(|&index| &*checkpoint.entries[index].name).collect();
    unless_closed(match request.style.json {
        true => json::write(out, &Report { tensors: &rows, unreadable: &unreadable }),
        false => print(&rows, request, out),
    })?;
    if let Some(Err(cause)) = spoiled.first().map(|&index| checkpoint.tensor(index)) {
        bail!("{cause} ({} cannot be read)", human::counted(spoiled.len(), "tensor"));
    }
    checkpoint.require_all_files(&request.selection.tensors)
}

fn measure<'a>(
    checkpoint: &'a Checkpoint,
    index: usize,
    request: &'a Request,
    control: &Control,
) -> Result<Row<'a>> {
    let (entry, tensor) = (&checkpoint.entries[index], checkpoint.tensor(index)?);
    let row = || -> Result<Row> {
        let found = moments(&tensor, control)?;
        let if_any = |value| (found.finite > 0).then_some(value);
        let shares: Vec<f64> = request.quantiles.iter().map(|share| share.1).collect();
        let is_wanted = found.finite > 0 && !shares.is_empty();
        let values = if is_wanted { quantiles(&tensor, found.finite, &shares, control)? } else { Vec::new() };
        let count = |bins: u32| histogram(&tensor, full_range(&found), bins as usize, control);
        Ok(Row {
            name: &entry.name,
            dtype: entry.type_name(),
            elements: tensor.len(),
            min: if_any(found.min),
            max: if_any(found.max),
            mean: if_any(found.mean),
            std: if_any(found.std),
            l2: if_any(found.l2()),
            zeros: found.zeros,
            nan: found.nan,
            inf: found.inf,
            histogram: request.hist.map(count).transpose()?,
            quantiles: request
                .quantiles
                .iter()
                .enumerate()
                .map(|(at, (key, _))| (&**key, values.get(at).copied()))
                .collect(),
        })
    };
    row().or_else(|cause| Err(cause).about(checkpoint.describe(index)))
}

fn print(rows: &[Row], request: &Request, out: &mut impl Write) -> Result<()> {
    let shares: Vec<String> = request.quantiles.iter().map(|(key, _)| format!(">q {key}")).collect();
    let fixed =
        ["name", "dtype", ">values", ">min", ">max", ">mean", ">std", ">l2", ">zeros", ">nan", ">inf"];
    let mut table =
        Table::new(&fixed.into_iter().chain(shares.iter().map(|share| &**share)).collect::<Vec<_>>());
    let figure = |value: Option<f64>| value.map_or("-".into(), |value| significant(value, 5));
    for row in rows {
        let cells = [row.name.into(), row.dtype.into(), human::grouped(row.elements)].into_iter();
        let cells = cells.chain([row.min, row.max, row.mean, row.std, row.l2].map(figure));
        let cells = cells.chain([row.zeros, row.nan, row.inf].map(human::grouped));
        table.add(cells.chain(row.quantiles.iter().map(|quantile| figure(quantile.1))));
    }
    table.print(out)?;
    for (name, Histogram { edges, counts, .. }) in
        rows.iter().filter_map(|row| Some((row.name, row.histogram.as_ref()?)))
    {
        let tallest = counts.iter().copied().max().unwrap_or(0).max(1);
        let mut bins = Table::new(&[">from", ">to", ">count", ""]);
        for (edges, &count) in edges.windows(2).zip(counts) {
            let bar = human::bar(count as f64 / tallest as f64, 40);
            bins.add([significant(edges[0], 5), significant(edges[1], 5), human::grouped(count), bar]);
        }
        writeln!(out, "\n{}", human::printable(name))?;
        bins.print(out)?;
    }
    Ok(())
}
