//! A series as JSON, CSV or Markdown.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::destination::files_of;
use super::sheet::ReportFormat;
use super::{Destination, json, sheet};
use crate::analysis::behaviour::Behaviour;
use crate::analysis::series::{Series, SeriesTable, StepColumn, StepFigures, log_paths};
use crate::display::human::{self, counted, significant};
use crate::error::{Result, bail};

#[derive(Serialize)]
pub struct SeriesReport<'a> {
    steps: Vec<StepRow<'a>>,
    first_non_finite: Option<&'a str>,
    first_departure: Option<DepartureRow<'a>>,
    unchanged: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    roles: Vec<RoleRow>,
    tensors: Vec<TensorRow<'a>>,
}

#[derive(Serialize)]
struct StepRow<'a> {
    name: &'a str,
    step: Option<u64>,
    loss: Option<f64>,
    bytes: Option<u64>,
    file_bytes: Option<u64>,
    bits_per_weight: Option<f64>,
    problem: Option<&'a str>,
    /// The relative change of all the step's tensors together.
    change: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    behaviour: Option<&'a Behaviour>,
}

#[derive(Serialize)]
struct DepartureRow<'a> {
    tensor: &'a str,
    step: &'a str,
    times_its_trend: f64,
    last_steady: &'a str,
}

#[derive(Serialize)]
struct RoleRow {
    name: String,
    change: Vec<Option<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    weighted_rel_l2: Option<Vec<Option<f64>>>,
}

#[derive(Serialize)]
struct TensorRow<'a> {
    name: &'a str,
    l2: Vec<Option<f64>>,
    max_abs: Vec<Option<f64>>,
    non_finite: Vec<Option<u64>>,
    change: Vec<Option<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    weighted_rel_l2: Option<Vec<Option<f64>>>,
}

fn change(figures: &StepFigures) -> Option<f64> {
    Some(figures.change?.rel_l2())
}

impl<'a> SeriesReport<'a> {
    /// Builds the report. `table` must be the table of `series`.
    pub fn of(series: &Series, table: &'a SeriesTable) -> Self {
        let is_weighted = series.inputs.importance.is_some();
        let by_step = |figure: &dyn Fn(&StepColumn) -> Option<f64>| {
            table.columns.iter().map(figure).collect::<Vec<_>>()
        };
        let tensor = |row: usize| TensorRow {
            name: &table.rows[row].name,
            l2: by_step(&|column| column.at(row)?.l2),
            max_abs: by_step(&|column| column.at(row)?.max_abs),
            non_finite: table.columns.iter().map(|column| Some(column.at(row)?.non_finite)).collect(),
            change: by_step(&|column| change(column.at(row)?)),
            weighted_rel_l2: is_weighted.then(|| by_step(&|column| column.at(row)?.weighted_change)),
        };
        let mut roles = Vec::new();
        let mut first_departure = None;
        if series.inputs.reference.is_some() {
            roles.extend(table.roles().into_iter().map(|role| RoleRow {
                change: by_step(&|column| column.change_of(&role.rows)),
                weighted_rel_l2:
                    is_weighted.then(|| by_step(&|column| column.weighted_change_of(&role.rows))),
                name: role.name,
            }));
        } else {
            first_departure = table.first_departure().map(|found| DepartureRow {
                tensor: &table.rows[found.row].name,
                step: &table.columns[found.column].step.name,
                times_its_trend: found.times_its_trend,
                last_steady: &table.columns[found.last_steady].step.name,
            });
        }
        Self {
            steps: table.columns.iter().map(StepRow::of).collect(),
            first_non_finite: table.first_non_finite().map(|found| &*table.columns[found.column].step.name),
            first_departure,
            unchanged: table.unchanged().into_iter().map(|row| &*table.rows[row].name).collect(),
            roles,
            tensors: table.by_name().into_iter().map(tensor).collect(),
        }
    }
}

impl<'a> StepRow<'a> {
    fn of(column: &'a StepColumn) -> Self {
        Self {
            name: &column.step.name,
            step: column.step.number,
            loss: column.step.loss,
            bytes: column.trouble().is_none().then_some(column.bytes),
            file_bytes: column.trouble().is_none().then_some(column.file_bytes),
            bits_per_weight: column.bits_per_weight(),
            problem: column.trouble().or(unmeasured(column)),
            change: column.overall_change(),
            behaviour: column.measured(),
        }
    }
}

/// Returns a sentence for each finding: the first NaN or infinity, the first unusual change, and the tensors that never
/// change.
pub fn findings(series: &Series, table: &SeriesTable) -> Vec<String> {
    let when = |column: usize| match &table.columns[column].step {
        step if let Some(number) = step.number => format!("at step {}", human::grouped(number)),
        step => format!("in {}", step.name),
    };
    let mut findings = Vec::new();
    if let Some(found) = table.first_non_finite() {
        let place = match found.tensors {
            1 => table.rows[found.row].name.to_string(),
            many => counted(many, "tensor"),
        };
        findings.push(format!("First NaN or infinity {}, in {place}", when(found.column)));
    }
    if let Some(found) = table.first_departure().filter(|_| series.inputs.reference.is_none()) {
        findings.push(format!(
            "First to leave its trend: {}, {} ({}× its usual change); last steady {}",
            table.rows[found.row].name,
            when(found.column),
            significant(found.times_its_trend, 2),
            when(found.last_steady)
        ));
    }
    if series.inputs.reference.is_none() && table.is_complete() {
        findings.extend(unchanged_finding(table));
    }
    findings
}

/// Returns a sentence about the tensors that never change. If they are all the tensors under one prefix, such as a
/// frozen layer, it names the prefix.
fn unchanged_finding(table: &SeriesTable) -> Option<String> {
    let unchanged = table.unchanged();
    let names: Vec<&str> = unchanged.iter().map(|&row| &*table.rows[row].name).collect();
    let (first, last) = (*names.first()?, *names.last()?);
    if names.len() == 1 {
        return Some(format!("Never changes: {first}"));
    }
    if names.len() == table.weights().count() {
        return Some("No tensor ever changes".into());
    }
    let shared = first.floor_char_boundary(human::common_start(first.as_bytes(), last.as_bytes()));
    let group = &first[..first[..shared].rfind('.').map_or(0, |dot| dot + 1)];
    let is_whole_group = table.rows.iter().filter(|row| row.name.starts_with(group)).count() == names.len();
    let which = if is_whole_group { format!("all of {group}*") } else { human::some_of(names.iter(), 3) };
    Some(format!("{} never change: {which}", counted(names.len(), "tensor")))
}

/// Returns why llama.cpp could not measure `column`, if it was asked to.
pub fn unmeasured(column: &StepColumn) -> Option<&str> {
    column.behaviour.as_ref()?.as_ref().err().map(String::as_str)
}

/// A label, and the text of its cell.
type QualityRow = (&'static str, fn(&Behaviour) -> String);

/// What a table of candidates shows of their measured quality.
pub const QUALITY_ROWS: [QualityRow; 3] = [
    ("KL divergence", Behaviour::divergence),
    ("same top token", Behaviour::same_top_percent),
    ("perplexity", |measured| significant(measured.perplexity_b, 4)),
];

/// Returns a sentence that says how quality was measured, or that it was not.
pub fn quality_note(table: &SeriesTable) -> String {
    let Some(measured) = table.columns.iter().find_map(StepColumn::measured) else {
        return "Quality was not measured".into();
    };
    let (tokens, perplexity) = (human::grouped(measured.tokens), significant(measured.perplexity_a, 4));
    format!(
        "Quality was measured by llama-perplexity on {tokens} tokens, where the reference has a perplexity of {perplexity}"
    )
}

/// A summary table for display. A heading that starts with `>` marks a right-aligned column of numbers.
pub struct SummaryTable {
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

fn figure(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| significant(value, 3))
}

impl SummaryTable {
    pub fn of(series: &Series, table: &SeriesTable) -> Self {
        if series.inputs.reference.is_some() { Self::by_role(series, table) } else { Self::by_step(table) }
    }

    fn by_step(table: &SeriesTable) -> Self {
        let headings =
            ["checkpoint", ">step", ">loss", ">change", ">largest value", ">NaN/Inf", "changed most"];
        let all: Vec<usize> = table.weights().collect();
        let mut rows = Vec::new();
        for column in &table.columns {
            let figures = || all.iter().filter_map(|&row| Some((row, column.at(row)?)));
            let changes =
                figures().filter_map(|(row, own)| Some((row, change(own).filter(|&change| change > 0.0)?)));
            let most = changes.max_by(|a, b| a.1.total_cmp(&b.1));
            let most =
                most.map(|(row, change)| format!("{} ({})", table.rows[row].name, significant(change, 3)));
            let non_finite = figures().map(|(_, own)| own.non_finite).reduce(u64::saturating_add);
            rows.push(vec![
                column.step.name.clone(),
                column.step.number.map(human::grouped).unwrap_or_default(),
                column.step.loss.map(|loss| significant(loss, 4)).unwrap_or_default(),
                figure(column.change_of(&all)),
                figure(figures().filter_map(|(_, own)| own.max_abs).reduce(f64::max)),
                non_finite.map_or("-".into(), human::grouped),
                if column.trouble().is_some() { "cannot be read".into() } else { most.unwrap_or_default() },
            ]);
        }
        Self { headings: headings.map(Into::into).into(), rows }
    }

    fn by_role(series: &Series, table: &SeriesTable) -> Self {
        let row = |label: &str, cell: &dyn Fn(&StepColumn) -> String| {
            let cells = table
                .columns
                .iter()
                .map(|column| if column.trouble().is_some() { "-".into() } else { cell(column) });
            [label.into()].into_iter().chain(cells).collect::<Vec<String>>()
        };
        let is_weighted = series.inputs.importance.is_some();
        let mut rows = vec![
            row("size", &|column| human::bytes(column.file_bytes)),
            row("bits per weight", &|column| {
                column.bits_per_weight().map_or("-".into(), |bits| format!("{bits:.2}"))
            }),
        ];
        if table.columns.iter().any(|column| column.behaviour.is_some()) {
            for (label, text) in QUALITY_ROWS {
                rows.push(row(label, &|column| column.measured().map_or("-".into(), text)));
            }
        }
        let overall = if is_weighted { "overall (not weighted)" } else { "overall" };
        rows.push(row(overall, &|column| figure(column.overall_change())));
        for role in table.roles() {
            let has_weights =
                table.columns.iter().any(|column| column.weighted_change_of(&role.rows).is_some());
            if has_weights {
                rows.push(row(&role.name, &|column| figure(column.weighted_change_of(&role.rows))));
            } else {
                let label = if is_weighted { format!("{} (not weighted)", role.name) } else { role.name };
                rows.push(row(&label, &|column| figure(column.change_of(&role.rows))));
            }
        }
        let first = if is_weighted { "weighted error" } else { "relative error" };
        let names = table.columns.iter().map(|column| format!(">{}", column.step.name));
        Self { headings: [first.into()].into_iter().chain(names).collect(), rows }
    }
}

/// A file for a series, in the format that its extension names.
pub struct SeriesFile {
    destination: Destination,
    format: ReportFormat,
}

impl SeriesFile {
    pub fn new(path: &Path, force: bool, series: &Series) -> Result<Self> {
        let Some(format) = ReportFormat::of_path(path) else {
            bail!("{}: a series is saved as .md, .csv or .json", path.display());
        };
        // Listing the inputs means opening every step again, so do it only if the output exists and could be one.
        let inputs = if path.exists() { local_inputs(series) } else { Vec::new() };
        Ok(Self { destination: Destination::sparing(path, force, inputs.into_iter())?, format })
    }

    pub fn save(self, series: &Series) -> Result<()> {
        let mut bytes = Vec::new();
        let table = series.table();
        match self.format {
            ReportFormat::Json => json::write(&mut bytes, &SeriesReport::of(series, &table))?,
            ReportFormat::Csv => write_csv(&table, &mut bytes)?,
            ReportFormat::Markdown => bytes = markdown(series, &table).into(),
        }
        self.destination.write(|output| output.append(&bytes))
    }
}

/// The files that a series is read from.
fn local_inputs(series: &Series) -> Vec<PathBuf> {
    let inputs = &series.inputs;
    let others =
        inputs.reference.as_deref().into_iter().chain(inputs.importance.iter().map(|matrix| matrix.file()));
    let mut inputs: Vec<PathBuf> = others.flat_map(files_of).collect();
    for address in series.addresses().iter().filter(|address| Path::new(address).exists()) {
        inputs.extend(series.open_step(address).iter().flat_map(files_of));
        inputs.extend(log_paths(Path::new(address)));
    }
    inputs
}

/// Writes one CSV line for each tensor at each step.
fn write_csv(table: &SeriesTable, out: &mut Vec<u8>) -> Result<()> {
    #[derive(Serialize)]
    struct Line {
        tensor: String,
        checkpoint: String,
        step: Option<u64>,
        loss: Option<f64>,
        l2: Option<f64>,
        max_abs: Option<f64>,
        non_finite: u64,
        change: Option<f64>,
        weighted_rel_l2: Option<f64>,
    }
    let mut writer = sheet::writer(out);
    for row in table.by_name() {
        for column in &table.columns {
            let Some(figures) = column.at(row) else { continue };
            let line = Line {
                tensor: sheet::inert(&table.rows[row].name),
                checkpoint: sheet::inert(&column.step.name),
                step: column.step.number,
                loss: column.step.loss,
                l2: figures.l2,
                max_abs: figures.max_abs,
                non_finite: figures.non_finite,
                change: change(figures),
                weighted_rel_l2: figures.weighted_change,
            };
            writer.serialize(line).map_err(io::Error::from)?;
        }
    }
    Ok(writer.flush()?)
}

fn markdown(series: &Series, table: &SeriesTable) -> String {
    let mut text = String::new();
    if let Some(reference) = &series.inputs.reference {
        text += &format!(
            "Error by role, against {}. {}.\n\n",
            sheet::markdown_text(&reference.title),
            quality_note(table)
        );
    }
    for finding in findings(series, table) {
        text += &format!("{}.\n\n", sheet::markdown_text(&finding));
    }
    let SummaryTable { headings, rows } = SummaryTable::of(series, table);
    text + &sheet::markdown_table(&headings, &rows)
}
