//! `diff`: two checkpoints, worst tensor first.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use super::flags::{Style, keep_until_exit};
use super::table::Table;
use super::{Finding, console, unless_closed};
use crate::analysis::compare::{Comparison, Settings, Status};
use crate::error::{Result, bail};
use crate::human::{self, counted, significant};
use crate::output::json;
use crate::output::report::{Report, ReportFile};
use crate::request::reading::Reading;
use crate::signals;

/// Rows of one status that are shown without `--all`.
const ROWS: usize = 25;

/// Compare two checkpoints, or a tensor with a dump, across formats
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tenzr-tui diff original/ model-Q4_K_M.gguf\n  \
    tenzr-tui diff model.safetensors kernel-output.txt -t w --rtol 1e-3")]
pub struct Request {
    /// The reference and the one to judge: files, folders, dumps or URLs
    #[arg(required = true, num_args = 2.., value_names = ["A", "B"], value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<OsString>,
    #[command(flatten)]
    settings: Settings,
    /// Show every row, and not only the worst
    #[arg(long)]
    all: bool,
    /// Also save the report, as .json or .csv
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    style: Style,
}

pub fn run(request: &Request, reading: &Reading, out: &mut impl Write) -> Result<Finding> {
    let sides = match &request.paths[..] {
        [a, b] => {
            let (a, b) =
                rayon::join(|| reading.open_first(std::slice::from_ref(a)), || reading.open_other(b));
            [a?, b?]
        }
        shards => match reading.open_all(shards)?.try_into() {
            Ok(sides) => sides,
            Err::<_, Vec<_>>(all) => {
                bail!("these paths are {}, and diff takes two", counted(all.len(), "model"))
            }
        },
    };
    let comparison = Comparison::new(sides.map(keep_until_exit), &request.settings)?;
    let file =
        request.output.as_ref().map(|path| ReportFile::new(path, request.force, &comparison)).transpose()?;
    console::with_progress(|control| comparison.run(control))?;
    if let Some(file) = file {
        signals::on_termination(|| ())?;
        file.save(&comparison)?;
    }
    unless_closed(match request.style.json {
        true => json::write(out, &Report::of(&comparison)),
        false => print(&comparison, request.all, out),
    })?;
    Ok(if comparison.totals().all_match() { Finding::Fine } else { Finding::Fault })
}

fn print(comparison: &Comparison, all: bool, out: &mut impl Write) -> Result<()> {
    let totals = comparison.totals();
    writeln!(out, "{}. {}", totals.headline(), totals.summary())?;
    for caveat in &comparison.caveats {
        writeln!(out, "Note: {}", human::printable(caveat))?;
    }
    let mut table = Table::new(&[
        "tensor",
        "status",
        "A",
        "B",
        ">rel. error",
        ">max error",
        ">cosine",
        ">differing",
        "note",
    ]);
    let outcomes: Vec<_> =
        comparison.worst_first().into_iter().filter_map(|at| Some((at, comparison.outcome(at)?))).collect();
    let mut hidden = 0;
    for alike in outcomes.chunk_by(|a, b| a.1.status == b.1.status) {
        let most = if all {
            usize::MAX
        } else if alike[0].1.status == Status::Equal {
            0
        } else {
            ROWS
        };
        hidden += if most > 0 { alike.len().saturating_sub(most) } else { 0 };
        for &(at, outcome) in alike.iter().take(most) {
            let pair = &comparison.pairs[at];
            let types =
                [0, 1].map(|side| comparison.entry(pair, side).map_or("-", |entry| entry.type_name()).into());
            let figures = outcome.difference.map_or(Default::default(), |found| {
                if found.non_finite > 0 {
                    return [
                        "NaN or Inf".into(),
                        "-".into(),
                        "-".into(),
                        human::percent(found.differing, found.elements),
                    ];
                }
                let differing = human::percent(found.differing, found.elements);
                [
                    significant(found.rel_l2(), 3),
                    significant(found.max_abs, 3),
                    format!("{:.6}", found.cosine()),
                    differing,
                ]
            });
            let cells =
                [pair.name().into(), outcome.status.to_string()].into_iter().chain(types).chain(figures);
            table.add(cells.chain([outcome.note.clone().unwrap_or_default()]));
        }
    }
    table.print(out)?;
    if hidden > 0 {
        writeln!(out, "… and {} more; --all shows them", human::grouped(hidden as u64))?;
    }
    let is_dump = comparison.sides.iter().any(|side| side.format.is_dump());
    if is_dump && totals.counts.contains_key(&Status::Different) && totals.difference.rel_l2() < 1e-2 {
        writeln!(out, "If the dump was rounded, --atol, --rtol or its --dtype allows for that.")?;
    }
    print_metadata(comparison, all, out)
}

fn print_metadata(comparison: &Comparison, all: bool, out: &mut impl Write) -> Result<()> {
    let (changed, one_sided): (Vec<_>, Vec<_>) =
        comparison.metadata.iter().partition(|change| all || !change.is_one_sided());
    for change in changed {
        writeln!(out, "\nMetadata {}", human::printable(&change.key))?;
        for (mark, line) in change.lines().into_iter().take(if all { usize::MAX } else { ROWS }) {
            writeln!(out, "  {mark} {}", human::truncate(&line, if all { usize::MAX } else { 160 }))?;
        }
    }
    if !one_sided.is_empty() {
        let keys = human::some_of(one_sided.iter().map(|change| human::printable(&change.key)), 3);
        writeln!(out, "\nMetadata on one side only: {keys}")?;
    }
    Ok(())
}
