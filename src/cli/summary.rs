//! `summary`: the parts of a model, its parameters and its memory, from its headers.

use std::io::Write;

use serde::Serialize;

use super::flags::{Paths, Style};
use super::table::PrintedTable;
use crate::anatomy::memory::{self, MemoryFit};
use crate::anatomy::{self, ModelSummary, Part};
use crate::display::human;
use crate::error::{Result, bail};
use crate::output::json;
use crate::request::reading::Reading;
use crate::request::writing::byte_size;

/// The tree is unfolded as far as it fits in this many lines.
const USUAL_LINES: usize = 40;
const BAR_WIDTH: usize = 24;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tenzr-tui summary hf://Qwen/Qwen3-30B-A3B --fit 24GiB\n  \
    tenzr-tui summary model.gguf --context 32k --json")]
pub struct SummaryCommand {
    #[command(flatten)]
    model: Paths,
    /// The context length to estimate memory for, such as 4096 or 32k [default: the model's own]
    #[arg(long, value_name = "N", value_parser = token_count)]
    context: Option<u64>,
    /// Also give the longest context that fits in this memory, such as 24GiB
    #[arg(long, value_name = "SIZE", value_parser = byte_size)]
    fit: Option<u64>,
    /// Expand every part of the tree
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    style: Style,
}

/// Parses a context length. As is usual for those, `k` means 1024.
fn token_count(text: &str) -> Result<u64> {
    let lower = text.trim().to_lowercase().replace([',', '_'], "");
    let (digits, unit) = match (lower.strip_suffix('k'), lower.strip_suffix('m')) {
        (Some(digits), _) => (digits, 1 << 10),
        (_, Some(digits)) => (digits, 1 << 20),
        _ => (&*lower, 1),
    };
    match digits.parse::<u64>().ok().and_then(|count| count.checked_mul(unit)) {
        Some(count @ 1..=memory::LONGEST_CONTEXT) => Ok(count),
        _ => bail!("`{text}` is not a number of tokens from 1 to 1024M, such as 4096 or 32k"),
    }
}

#[derive(Serialize)]
struct SummaryReport<'a> {
    name: &'a str,
    architecture: Option<&'a str>,
    parameters: u64,
    active_parameters: Option<u64>,
    parts: Vec<PartJson<'a>>,
    memory: Memory<'a>,
}

#[derive(Serialize)]
struct PartJson<'a> {
    name: &'a str,
    label: &'a str,
    repeats: u64,
    parameters: u64,
    bytes: u64,
    note: &'a str,
    parts: Vec<PartJson<'a>>,
}

#[derive(Serialize)]
struct Memory<'a> {
    context: Option<u64>,
    weights: u64,
    cache: Option<u64>,
    /// Left out without `--fit`, and null where the cache is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    longest_context: Option<Option<u64>>,
    recipes: Vec<RecipeRow<'a>>,
}

#[derive(Serialize)]
struct RecipeRow<'a> {
    name: &'a str,
    weights: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    longest_context: Option<Option<u64>>,
}

pub fn run(request: &SummaryCommand, reading: &Reading, out: &mut impl Write) -> Result<()> {
    let checkpoint = request.model.open(reading)?;
    // With shards missing, the totals would be mistaken for those of the whole model.
    checkpoint.require_all_files(&[])?;
    let summary = ModelSummary::of(&checkpoint);
    if request.style.json {
        return json::write(out, &report(&summary, request));
    }
    writeln!(out, "{}\n", human::printable(&format!("{}   {}", summary.name, summary.facts().join(" · "))))?;
    print_parts(&summary.parts, if request.all { usize::MAX } else { USUAL_LINES }, out)?;
    writeln!(out)?;
    print_memory(&summary, request, out)
}

fn part_row(part: &Part) -> PartJson<'_> {
    PartJson {
        name: &part.name,
        label: &part.label,
        repeats: part.repeats,
        parameters: part.size().parameters,
        bytes: part.size().bytes,
        note: &part.note,
        parts: part.parts.iter().map(part_row).collect(),
    }
}

fn report<'a>(summary: &'a ModelSummary, request: &SummaryCommand) -> SummaryReport<'a> {
    let longest_context = |weights: u64| {
        request.fit.map(|memory| match summary.fit(weights, memory) {
            MemoryFit::No => Some(0),
            MemoryFit::Weights => None,
            MemoryFit::Tokens(tokens) => Some(tokens),
        })
    };
    let recipe = |weights: &'a memory::Weights| RecipeRow {
        name: weights.label,
        weights: weights.bytes,
        longest_context: longest_context(weights.bytes),
    };
    let context = request.context.or(summary.context_length);
    SummaryReport {
        name: &summary.name,
        architecture: summary.architecture.as_deref(),
        parameters: summary.size.parameters,
        active_parameters: summary.active_parameters,
        parts: summary.parts.iter().map(part_row).collect(),
        memory: Memory {
            context,
            weights: summary.size.bytes,
            cache: context.and_then(|context| summary.cache_bytes(context)),
            longest_context: longest_context(summary.size.bytes),
            recipes: summary.weights[1..].iter().map(recipe).collect(),
        },
    }
}

fn print_parts(parts: &[Part], most_lines: usize, out: &mut impl Write) -> Result<()> {
    let open: foldhash::HashSet<usize> = anatomy::outline(parts, most_lines).into_iter().collect();
    let largest = parts.iter().map(|part| part.size().bytes).max().unwrap_or(0).max(1);
    let mut table = PrintedTable::new(&["part", "", ">parameters", ">size", ""]);
    for (part, depth) in anatomy::unfolded(parts, |part| open.contains(&part.id)) {
        let size = part.size();
        table.add([
            format!("{}{}{}", "  ".repeat(depth), part.label, part.repeats_text()),
            part.note.clone(),
            human::magnitude(size.parameters),
            human::bytes(size.bytes),
            human::bar(size.bytes as f64 / largest as f64, BAR_WIDTH),
        ]);
    }
    Ok(table.print(out)?)
}

fn print_memory(summary: &ModelSummary, request: &SummaryCommand, out: &mut impl Write) -> Result<()> {
    let contexts = match request.context {
        Some(context) => Vec::from_iter(summary.cache_bytes(context).map(|_| context)),
        None => summary.usual_contexts(usize::MAX),
    };
    let mut headings = vec!["memory".to_owned(), ">weights".into()];
    headings.extend(contexts.iter().map(|&context| format!(">at {}", memory::context_text(context))));
    headings.extend(request.fit.map(|memory| summary.fit_heading() + &memory::size_text(memory)));
    let mut table = PrintedTable::new(&headings.iter().map(String::as_str).collect::<Vec<_>>());
    for weights in &summary.weights {
        let with_cache =
            |&context: &u64| weights.bytes.saturating_add(summary.cache_bytes(context).unwrap_or(0));
        let mut cells = vec![weights.label.to_owned(), human::bytes(weights.bytes)];
        cells.extend(contexts.iter().map(with_cache).map(human::bytes));
        cells.extend(
            request.fit.map(|memory| summary.fit(weights.bytes, memory).text(summary.context_length)),
        );
        table.add(cells);
    }
    table.print(out)?;
    Ok(writeln!(out, "{}", summary.memory_note())?)
}
