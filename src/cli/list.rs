//! `ls`: the tensors of a model, from its headers.

use std::io::Write;

use serde::Serialize;

use super::console;
use super::flags::{Paths, Selection, Style};
use super::table::PrintedTable;
use crate::adapter::AdapterSummary;
use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::error::Result;
use crate::format::{Code, Entry, Format, Problem};
use crate::output;
use crate::request::reading::Reading;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tenzr-tui ls model.gguf -t 'blk.0.*'")]
pub struct ListCommand {
    #[command(flatten)]
    model: Paths,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    style: Style,
}

pub fn run(request: &ListCommand, reading: &Reading, out: &mut impl Write) -> Result<()> {
    let checkpoint = request.model.open_quietly(reading)?;
    if request.style.json {
        json(&checkpoint, &request.selection.tensors, out)
    } else {
        table(&checkpoint, &request.selection.tensors, out)
    }
}

#[derive(Serialize)]
struct ListReport<'a> {
    format: Format,
    version: &'a str,
    architecture: Option<&'a str>,
    parameters: u64,
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    adapter: Option<AdapterSummary>,
    problems: &'a [Problem],
    tensors: Vec<ListRow<'a>>,
}

#[derive(Serialize)]
struct ListRow<'a> {
    name: &'a str,
    dtype: &'a str,
    shape: &'a [u64],
    elements: u64,
    offset: u64,
    bytes: u64,
    file: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    ranks: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    alias: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<Code>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<&'a str>,
}

fn problem_of(entry: &Entry) -> Option<Code> {
    entry.fault.as_ref().or(entry.doubt.as_ref()).map(|problem| problem.code)
}

fn json(checkpoint: &Checkpoint, patterns: &[String], out: &mut impl Write) -> Result<()> {
    let row = |index: usize| {
        let entry: &Entry = &checkpoint.entries[index];
        ListRow {
            name: &entry.name,
            dtype: entry.type_name(),
            shape: &entry.shape,
            elements: entry.elements(),
            offset: entry.offset,
            bytes: entry.bytes,
            file: &checkpoint.files[entry.file as usize].name,
            ranks: entry.boxes().map(|boxes| boxes.ranks()),
            alias: entry.alias.as_deref().map(|alias| &**alias),
            problem: problem_of(entry),
            parts: entry.parts().iter().map(|part| &*part.name).collect(),
        }
    };
    let listing = ListReport {
        format: checkpoint.format,
        version: &checkpoint.version,
        architecture: checkpoint.architecture(),
        parameters: checkpoint.parameters(),
        bytes: checkpoint.tensor_bytes(),
        adapter: AdapterSummary::of(checkpoint),
        problems: &checkpoint.problems,
        tensors: checkpoint.select(patterns)?.into_iter().map(row).collect(),
    };
    output::json::write(out, &listing)
}

pub fn table(checkpoint: &Checkpoint, patterns: &[String], out: &mut impl Write) -> Result<()> {
    let alias = checkpoint.format.alias_label().to_lowercase();
    let mut table =
        PrintedTable::new(&["name", "dtype", ">shape", ">size", ">offset", "file", &alias, "problem"]);
    for index in checkpoint.select(patterns)? {
        let entry = &checkpoint.entries[index];
        let file = if checkpoint.files.len() > 1 { checkpoint.whereabouts(entry) } else { "".into() };
        table.add([
            &*entry.name,
            entry.type_name(),
            &human::shape(&entry.shape),
            &human::bytes(entry.bytes),
            &format!("{:#x}", entry.offset),
            &file,
            entry.alias.as_deref().map_or("", |alias| alias),
            &problem_of(entry).map_or(String::new(), |code| code.to_string()),
        ]);
    }
    let tensors = human::counted(checkpoint.entries.len(), "tensor");
    let facts = checkpoint.facts().join(" · ");
    writeln!(out, "{}", human::printable(&format!("{}: {tensors} · {facts}", checkpoint.title)))?;
    if let Some(summary) = AdapterSummary::of(checkpoint) {
        writeln!(out, "{}", human::printable(&summary.facts().join(" · ")))?;
    }
    table.print(out)?;
    out.flush()?;
    console::say_problems(&checkpoint.problems);
    Ok(())
}
