//! A comparison as JSON or CSV.

use std::io;
use std::path::Path;

use serde::Serialize;

use super::{Destination, json};
use crate::analysis::compare::metadata::Change;
use crate::analysis::compare::{Comparison, Status};
use crate::analysis::difference::Difference;
use crate::error::{Result, bail};
use crate::human;

#[derive(Serialize)]
pub struct Report<'a> {
    total: serde_json::Value,
    caveats: &'a [String],
    metadata: &'a [Change],
    tensors: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    a: Option<String>,
    b: Option<String>,
    status: Status,
    dtype_a: Option<String>,
    dtype_b: Option<String>,
    transform: Option<String>,
    elements: Option<u64>,
    differing: Option<u64>,
    non_finite: Option<u64>,
    max_abs: Option<f64>,
    mean_abs: Option<f64>,
    rmse: Option<f64>,
    rel_l2: Option<f64>,
    cosine: Option<f64>,
    note: Option<String>,
}

impl<'a> Report<'a> {
    /// Worst first.
    pub fn of(comparison: &'a Comparison) -> Self {
        let row = |index: usize| {
            let (pair, outcome) = (&comparison.pairs[index], comparison.outcome(index)?);
            let [a, b] = pair.sides.each_ref().map(|side| Some(side.as_ref()?.name.clone()));
            let [dtype_a, dtype_b] =
                [0, 1].map(|side| Some(comparison.entry(pair, side)?.type_name().into()));
            let found = outcome.difference.as_ref();
            Some(Row {
                a,
                b,
                status: outcome.status,
                dtype_a,
                dtype_b,
                transform: pair.transform(),
                elements: found.map(|found| found.elements),
                differing: found.map(|found| found.differing),
                non_finite: found.map(|found| found.non_finite),
                max_abs: found.map(|found| found.max_abs),
                mean_abs: found.map(Difference::mean_abs),
                rmse: found.map(Difference::rmse),
                rel_l2: found.map(Difference::rel_l2),
                cosine: found.map(Difference::cosine),
                note: outcome.note.clone(),
            })
        };
        let totals = comparison.totals();
        let all = &totals.difference;
        let total = serde_json::json!({
            "match": totals.all_match(), "tensors": comparison.pairs.len(), "statuses": totals.counts,
            "elements": all.elements, "differing": all.differing, "max_abs": all.max_abs, "mean_abs": all.mean_abs(),
            "rmse": all.rmse(), "rel_l2": all.rel_l2(), "cosine": all.cosine(),
        });
        let tensors = comparison.worst_first().into_iter().filter_map(row).collect();
        Self { total, caveats: &comparison.caveats, metadata: &comparison.metadata, tensors }
    }

    fn csv(self) -> Result<Vec<u8>> {
        // Unquoted, a name with a semicolon would be several cells to some spreadsheets.
        let mut table =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
        for mut row in self.tensors {
            let texts = [&mut row.a, &mut row.b, &mut row.dtype_a, &mut row.dtype_b, &mut row.note];
            texts.into_iter().flatten().for_each(|text| *text = inert(text));
            table.serialize(row).map_err(io::Error::from)?;
        }
        Ok(table.into_inner().map_err(|failed| failed.into_error())?)
    }
}

/// `text` as a spreadsheet will show it and not run it.
fn inert(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", human::printable(text))
}

/// A report file, as JSON or CSV by its extension.
pub struct ReportFile {
    destination: Destination,
    is_csv: bool,
}

impl ReportFile {
    pub fn new(path: &Path, force: bool, comparison: &Comparison) -> Result<Self> {
        let is_csv = match path.extension().map(|end| end.to_ascii_lowercase()) {
            Some(end) if end == "csv" || end == "json" => end == "csv",
            _ => bail!("{}: a report ends in .json or .csv", path.display()),
        };
        let [a, b] = &comparison.sides;
        Ok(Self { destination: Destination::new(path, force, &[a, b])?, is_csv })
    }

    pub fn save(self, comparison: &Comparison) -> Result<()> {
        let (report, mut bytes) = (Report::of(comparison), Vec::new());
        if self.is_csv {
            bytes = report.csv()?;
        } else {
            json::write(&mut bytes, &report)?;
        }
        self.destination.write(|output| output.append(&bytes))
    }
}
