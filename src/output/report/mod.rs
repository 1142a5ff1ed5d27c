//! A comparison as JSON, CSV or Markdown.

mod markdown;

use std::io;
use std::path::Path;

use serde::Serialize;

use super::groups::GroupRow;
use super::sheet::ReportFormat;
use super::{Destination, json, sheet};
use crate::analysis::behaviour::Behaviour;
use crate::analysis::compare::metadata::KeyDifference;
use crate::analysis::compare::{Comparison, PairedBy, Status, Totals};
use crate::analysis::difference::Difference;
use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};

#[derive(Serialize)]
pub struct DiffReport<'a> {
    total: serde_json::Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    behaviour: Option<Behaviour>,
    caveats: Vec<&'a str>,
    settings: &'a [KeyDifference],
    uncompared_settings: &'a [String],
    /// The transforms of the pairs that were matched by their values, each with a count.
    transforms: Vec<serde_json::Value>,
    metadata: Vec<&'a KeyDifference>,
    tensors: Vec<DiffRow>,
}

/// One pair of tensors. Add new fields at the end, so that the CSV columns of earlier releases keep their positions.
#[derive(Serialize)]
struct DiffRow {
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
    paired_by: Option<PairedBy>,
    rounding: Option<bool>,
    weighted_rel_l2: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    by: Vec<GroupRow>,
    /// Its place among the comparison's pairs.
    #[serde(skip)]
    pair: usize,
}

impl DiffRow {
    fn of(comparison: &Comparison, index: usize) -> Option<Self> {
        let pair = &comparison.pairs[index];
        let outcome = comparison.outcome(index)?;
        let [a, b] = pair.sides.each_ref().map(|side| Some(side.as_ref()?.name.clone()));
        let [dtype_a, dtype_b] = [0, 1].map(|side| Some(comparison.entry(pair, side)?.type_name().into()));
        let counts = outcome.difference.as_ref();
        let found = counts.filter(|found| found.has_figures());
        Some(Self {
            a,
            b,
            status: outcome.status,
            dtype_a,
            dtype_b,
            transform: pair.transform(),
            elements: counts.map(|found| found.elements),
            differing: counts.map(|found| found.differing),
            non_finite: counts.map(|found| found.non_finite),
            max_abs: found.map(|found| found.max_abs),
            mean_abs: found.map(Difference::mean_abs),
            rmse: found.map(Difference::rmse),
            rel_l2: found.map(Difference::rel_l2),
            cosine: found.map(Difference::cosine),
            note: outcome.note.clone(),
            paired_by: pair.paired_by,
            rounding: counts.filter(|found| found.differing > 0).map(|_| outcome.is_rounding),
            weighted_rel_l2: outcome.weighted.map(|weighted| weighted.rel_l2()),
            by: Vec::new(),
            pair: index,
        })
    }
}

impl<'a> DiffReport<'a> {
    /// Builds the report, with the worst tensors first.
    pub fn of(comparison: &'a Comparison, totals: &Totals) -> Self {
        let all = &totals.difference;
        let figure = |value: f64| all.has_figures().then_some(value);
        let total = serde_json::json!({
            "match": totals.all_match(),
            "verdict": totals.verdict(),
            "tensors": comparison.pairs.len(),
            "statuses": totals.counts,
            "paired_by": totals.paired_by,
            "compared": totals.compared_share(),
            "first_different": comparison.first_different().map(|pair| comparison.pairs[pair].name()),
            "elements": all.elements,
            "differing": all.differing,
            "max_abs": figure(all.max_abs),
            "mean_abs": figure(all.mean_abs()),
            "rmse": figure(all.rmse()),
            "rel_l2": figure(all.rel_l2()),
            "cosine": figure(all.cosine()),
            "weighted_rel_l2": totals.weighted_rel_l2,
        });
        Self {
            total,
            behaviour: totals.behaviour,
            caveats: comparison.caveats().collect(),
            settings: comparison.settings(),
            uncompared_settings: comparison.uncompared_settings(),
            transforms: (comparison.transforms().into_iter())
                .map(|(transform, count)| serde_json::json!({ "transform": transform, "count": count }))
                .collect(),
            metadata: comparison.metadata().collect(),
            tensors: comparison
                .worst_first()
                .into_iter()
                .filter_map(|pair| DiffRow::of(comparison, pair))
                .collect(),
        }
    }

    /// Adds the rows for the heads or experts of each pair. `groups` is in the order of the comparison's pairs.
    pub fn with_groups(mut self, mut groups: Vec<Vec<GroupRow>>) -> Self {
        for row in &mut self.tensors {
            row.by = groups.get_mut(row.pair).map(std::mem::take).unwrap_or_default();
        }
        self
    }

    fn csv(self) -> Result<Vec<u8>> {
        let mut table = sheet::writer(Vec::new());
        for mut row in self.tensors {
            let texts = [&mut row.a, &mut row.b, &mut row.dtype_a, &mut row.dtype_b, &mut row.note];
            for text in texts.into_iter().flatten() {
                *text = sheet::inert(text);
            }
            table.serialize(row).map_err(io::Error::from)?;
        }
        Ok(table.into_inner().map_err(|failed| failed.into_error())?)
    }
}

/// A report file, of the kind that its extension says.
pub struct ReportFile {
    destination: Destination,
    format: ReportFormat,
}

impl ReportFile {
    pub fn new(path: &Path, force: bool, comparison: &Comparison) -> Result<Self> {
        let Some(format) = ReportFormat::of_path(path) else {
            bail!("{}: a report ends in .json, .csv or .md", path.display());
        };
        let mut inputs: Vec<&Checkpoint> = comparison.given().iter().map(|side| &**side).collect();
        inputs.extend(comparison.criteria.importance.iter().map(|matrix| matrix.file()));
        Ok(Self { destination: Destination::new(path, force, &inputs)?, format })
    }

    pub fn save(self, comparison: &Comparison) -> Result<()> {
        let totals = comparison.totals();
        let mut bytes = Vec::new();
        match self.format {
            ReportFormat::Json => json::write(&mut bytes, &DiffReport::of(comparison, &totals))?,
            ReportFormat::Csv => bytes = DiffReport::of(comparison, &totals).csv()?,
            ReportFormat::Markdown => markdown::write(&mut bytes, comparison, &totals)?,
        }
        self.destination.write(|output| output.append(&bytes))
    }
}
