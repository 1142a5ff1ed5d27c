//! `diff`: compares two checkpoints, and lists the worst tensors first.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use super::flags::{Style, keep_until_exit};
use super::groups::GroupFlag;
use super::table::PrintedTable;
use super::{Finding, console, ignore_closed_pipe};
use crate::analysis::compare::metadata::KeyDifference;
use crate::analysis::compare::{Comparison, Criteria, Judgement, PairedBy, Status, Totals};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human::{self, counted};
use crate::engine::signals;
use crate::error::{Result, bail};
use crate::format::Format;
use crate::llama_cpp::Measurement;
use crate::output::report::{DiffReport, ReportFile};
use crate::output::{groups, json};
use crate::request::compare::Comparing;
use crate::request::measure::Measuring;
use crate::request::reading::Reading;

/// Rows of one status that are shown without `--all`.
const ROWS: usize = 25;
/// The same limit for rows that do not count as a failure.
const HARMLESS_ROWS: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tenzr-tui diff original/ model-Q4_K_M.gguf --rounding\n  \
    tenzr-tui diff original/ port.safetensors --by-values\n  \
    tenzr-tui diff original/ model-Q4_K_M.gguf --rounding --measure text.txt\n  \
    tenzr-tui diff base/ merged/ --lora adapter/ --rounding\n  \
    tenzr-tui diff model.safetensors kernel-output.txt -t w --rtol 1e-3")]
pub struct DiffCommand {
    /// The reference, then the model to compare with it: files, folders, dumps or URLs
    #[arg(required = true, num_args = 2.., value_names = ["A", "B"], value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<OsString>,
    #[command(flatten)]
    comparing: Comparing,
    #[command(flatten)]
    groups: GroupFlag,
    #[command(flatten)]
    measuring: Measuring,
    /// Show every row, and not only the worst
    #[arg(long)]
    all: bool,
    /// Also save the report, as .json, .csv or .md
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    style: Style,
}

pub fn run(request: &DiffCommand, reading: &Reading, out: &mut impl Write) -> Result<Finding> {
    let sides = open(&request.paths, reading)?;
    for side in &sides {
        console::say_problems(&side.problems);
    }
    let criteria = Criteria { adapter_scale: reading.lora_scale, ..request.comparing.criteria()? };
    let comparison = Comparison::new(sides.map(keep_until_exit), &criteria)?;
    let file =
        request.output.as_ref().map(|path| ReportFile::new(path, request.force, &comparison)).transpose()?;
    let text = request.measuring.text(request.output.as_deref())?;
    let measurement =
        text.map(|text| Measurement::of_comparison(&comparison, &text, &Control::default())).transpose()?;
    let comparison = search(comparison)?;
    console::with_progress(|control| comparison.run(control))?;
    let by_group = match request.groups.by {
        Some(by) => console::with_progress(|control| groups::of_pairs(&comparison, by, control))?,
        None => Vec::new(),
    };
    request.groups.require_any(by_group.iter())?;
    if file.is_some() || measurement.is_some() {
        signals::on_termination(|| ())?;
    }
    if let Some(measurement) = measurement {
        console::say("note", measurement.disk_note());
        console::with_progress(|control| measurement.fill_comparison(&comparison, control))?;
    }
    if let Some(file) = file {
        file.save(&comparison)?;
    }
    let totals = comparison.totals();
    ignore_closed_pipe(if request.style.json {
        json::write(out, &DiffReport::of(&comparison, &totals).with_groups(by_group))
    } else {
        let is_shown = |pair: &usize| {
            request.all || comparison.outcome(*pair).is_some_and(|found| found.status != Status::Equal)
        };
        let shown = (0..by_group.len())
            .filter(is_shown)
            .map(|pair| (comparison.pairs[pair].name(), &by_group[pair][..]));
        print(&comparison, &totals, request.all, out).and_then(|()| request.groups.print(shown, out))
    })?;
    Ok(if totals.all_match() { Finding::Fine } else { Finding::Fault })
}

fn open(paths: &[OsString], reading: &Reading) -> Result<[Checkpoint; 2]> {
    if let [a, b] = paths {
        let (a, b) = rayon::join(|| reading.open_first(std::slice::from_ref(a)), || reading.open_other(b));
        return Ok([a?, b?]);
    }
    match reading.open_all(paths)?.try_into() {
        Ok(sides) => Ok(sides),
        Err::<_, Vec<_>>(all) => bail!("these paths are {}, and diff takes two", counted(all.len(), "model")),
    }
}

/// Pairs the remaining tensors by their values. If that needs a download, it is done only with `--by-values`.
fn search(mut comparison: Comparison) -> Result<Comparison> {
    if !comparison.can_search() {
        return Ok(comparison);
    }
    let download = comparison.remote_bytes_to_search();
    if download == 0 || comparison.criteria.accepts_moved {
        return console::with_progress(|control| comparison.searched(control));
    }
    comparison.add_caveat(format!(
        "tensors were not paired by their values, which would download up to {}; --by-values allows it",
        human::bytes(download)
    ));
    Ok(comparison)
}

fn print(comparison: &Comparison, totals: &Totals, all: bool, out: &mut impl Write) -> Result<()> {
    let mut summary = totals.summary();
    if let Some(first) = summary.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    writeln!(out, "{}. {}", totals.headline(), human::printable(&summary))?;
    if totals.omits_settings() {
        writeln!(out, "{}", human::printable(&totals.scope()))?;
    }
    for caveat in comparison.caveats() {
        writeln!(out, "Note: {}", human::printable(caveat))?;
    }
    print_transforms(comparison, all, out)?;
    print_pairs(comparison, all, out)?;
    for hint in hints(comparison, totals) {
        writeln!(out, "{}", human::printable(&hint))?;
    }
    let kind = if comparison.criteria.ignores_settings { "Ignored setting" } else { "Setting" };
    for change in comparison.settings() {
        print_change(kind, change, all, out)?;
    }
    let (changed, one_sided): (Vec<_>, Vec<_>) =
        comparison.other_metadata().partition(|change| all || !change.is_one_sided());
    for change in changed {
        print_change("Metadata", change, all, out)?;
    }
    if !one_sided.is_empty() {
        let keys = human::some_of(one_sided.iter().map(|change| human::printable(&change.key)), 3);
        writeln!(out, "\nMetadata on one side only: {keys}")?;
    }
    Ok(())
}

/// Lists the transforms of the pairs that were matched by value. The values cannot show whether a transform that every
/// layer shares is a convention or a mistake, so the user has to see each one.
fn print_transforms(comparison: &Comparison, all: bool, out: &mut impl Write) -> Result<()> {
    let transforms = comparison.transforms();
    let shown = if all { transforms.len() } else { transforms.len().min(ROWS) };
    if shown > 0 {
        writeln!(out, "Transforms of the pairs that were found by their values:")?;
    }
    for (transform, count) in &transforms[..shown] {
        writeln!(out, "{:>8}  {}", human::grouped(*count as u64), human::printable(transform))?;
    }
    if shown < transforms.len() {
        writeln!(out, "… and {} more; --all shows them", human::grouped((transforms.len() - shown) as u64))?;
    }
    Ok(())
}

fn print_pairs(comparison: &Comparison, all: bool, out: &mut impl Write) -> Result<()> {
    #[rustfmt::skip]
    let mut table = PrintedTable::new(&[
        "tensor", "paired with", "status", "A", "B", ">rel. error", ">weighted", ">max error", ">cosine",
        ">differing", "note",
    ]);
    let outcomes: Vec<_> =
        comparison.worst_first().into_iter().filter_map(|at| Some((at, comparison.outcome(at)?))).collect();
    let mut hidden = 0;
    for alike in outcomes.chunk_by(|a, b| a.1.rank() == b.1.rank()) {
        let first = alike[0].1;
        if first.status == Status::Equal && !all {
            continue;
        }
        let usual = if first.is_fault() { ROWS } else { HARMLESS_ROWS };
        let most = if all { usize::MAX } else { usual };
        hidden += alike.len().saturating_sub(most);
        for &(at, outcome) in alike.iter().take(most) {
            table.add(cells(comparison, at, outcome));
        }
    }
    table.print(out)?;
    if hidden > 0 {
        writeln!(out, "… and {} more; --all shows them", human::grouped(hidden as u64))?;
    }
    Ok(())
}

fn cells(comparison: &Comparison, index: usize, outcome: &Judgement) -> [String; 11] {
    let pair = &comparison.pairs[index];
    let [type_a, type_b] =
        [0, 1].map(|side| comparison.entry(pair, side).map_or("-", |entry| entry.type_name()));
    let figures = outcome.figures();
    // Show the partner and the transform only for a pair that was matched by its values.
    let is_found = pair.paired_by == Some(PairedBy::Values);
    let transform = pair.transform().filter(|_| is_found);
    [
        pair.name().into(),
        pair.other_name().filter(|_| is_found).unwrap_or("").into(),
        if outcome.is_within_rounding() { "rounding".into() } else { outcome.status.to_string() },
        type_a.into(),
        type_b.into(),
        figures.relative,
        figures.weighted,
        figures.largest,
        figures.cosine,
        figures.differing,
        outcome.note.clone().or(transform).unwrap_or_default(),
    ]
}

/// Returns suggestions for what the user could try next.
fn hints(comparison: &Comparison, totals: &Totals) -> Vec<String> {
    let mut hints = Vec::new();
    if totals.verdict().is_same_model() {
        let flags = [("--by-values", totals.unaccepted_moves), ("--rounding", totals.unaccepted_rounding)];
        let wanted: Vec<&str> =
            flags.into_iter().filter(|(_, pairs)| *pairs > 0).map(|(flag, _)| flag).collect();
        if !wanted.is_empty() {
            hints.push(format!("With {}, this counts as a match.", wanted.join(" and ")));
        }
        return hints;
    }
    let is_dump = comparison.sides.iter().any(|side| side.is_dump());
    if is_dump && totals.counts.contains_key(&Status::Different) && totals.difference.rel_l2() < 1e-2 {
        hints.push("If the dump was rounded, --atol, --rtol or its --dtype allows for that.".into());
    }
    // Dumped activations lie in the order that they were computed in, and the first fault causes the others.
    if matches!(comparison.sides[0].format, Format::Npz | Format::NpyFolder | Format::PyTorch)
        && let Some(first) = comparison.first_different()
    {
        hints.push(format!("The first to differ, in A's own order, is {}.", comparison.pairs[first].name()));
    }
    hints
}

fn print_change(kind: &str, change: &KeyDifference, all: bool, out: &mut impl Write) -> Result<()> {
    const ITEMS: usize = 10;
    const WIDTH: usize = 160;
    let unless_all = |most: usize| if all { usize::MAX } else { most };
    writeln!(out, "\n{kind} {}", human::printable(&change.key))?;
    for (mark, line) in change.lines(unless_all(ITEMS)).into_iter().take(unless_all(ROWS)) {
        writeln!(out, "  {mark} {}", human::printable(&human::truncate(&line, unless_all(WIDTH))))?;
    }
    Ok(())
}
