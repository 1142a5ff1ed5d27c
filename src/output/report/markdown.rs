//! A comparison for a model card: the verdict, a table by type, and every tensor folded away below.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{MAIN_SEPARATOR, Path};

use crate::analysis::compare::metadata::{ChangeRow, KeyDifference};
use crate::analysis::compare::{Comparison, Totals};
use crate::analysis::difference::Difference;
use crate::display::human::{self, significant};
use crate::output::sheet::{markdown_table, markdown_text};

pub(super) fn write(out: &mut impl Write, comparison: &Comparison, totals: &Totals) -> io::Result<()> {
    // Use titles rather than paths, because a model card is public and the author's folder names are not.
    let [a, b] = comparison.sides.each_ref().map(|side| markdown_text(&side.title));
    writeln!(out, "### {b} (B) against {a} (A)\n")?;
    writeln!(out, "**{}.**\n", totals.headline())?;
    for clause in totals.clauses() {
        writeln!(out, "- {}", markdown_text(&clause))?;
    }
    if totals.omits_settings() {
        writeln!(out, "- {}", markdown_text(&totals.scope()))?;
    }
    for (transform, count) in comparison.transforms() {
        writeln!(out, "- Found by their values, {count}: {}", markdown_text(&transform))?;
    }
    for caveat in comparison.caveats() {
        writeln!(out, "- Note: {}", markdown_text(&without_folders(caveat, comparison)))?;
    }
    write_settings(out, comparison.settings())?;
    write_types(out, comparison)?;
    writeln!(out, "\n<details><summary>Every tensor, worst first</summary>")?;
    write_tensors(out, comparison)?;
    writeln!(out, "\n</details>")
}

/// Removes the folders of both models from `text`. Notes about a damaged file quote its full path.
fn without_folders(text: &str, comparison: &Comparison) -> String {
    let mut text = text.to_owned();
    for side in &comparison.sides {
        let folder = Path::new(side.address()).parent().unwrap_or(Path::new(""));
        if folder.file_name().is_some() {
            text = text.replace(&format!("{}{MAIN_SEPARATOR}", folder.display()), "");
        }
    }
    text
}

fn write_settings(out: &mut impl Write, settings: &[KeyDifference]) -> io::Result<()> {
    const WIDTH: usize = 100;
    let row = |change: &KeyDifference| {
        let first = change.rows(1).into_iter().find_map(|row| match row {
            ChangeRow::Apart(sides) => Some(sides),
            ChangeRow::Both(_) => None,
        });
        let [a, b] =
            first.unwrap_or_default().map(|text| human::truncate(&text.unwrap_or_default(), WIDTH).into());
        vec![change.key.clone(), a, b]
    };
    write_table(out, &["Setting", "A", "B"], settings.iter().map(row).collect())
}

fn write_types(out: &mut impl Write, comparison: &Comparison) -> io::Result<()> {
    let mut by_types: BTreeMap<[&str; 2], (u64, Difference)> = BTreeMap::new();
    for (index, pair) in comparison.pairs.iter().enumerate() {
        if let Some(found) = comparison.outcome(index).and_then(|outcome| outcome.difference) {
            let types = [0, 1].map(|side| comparison.entry(pair, side).map_or("", |entry| entry.type_name()));
            let (count, all) = by_types.entry(types).or_default();
            *count += 1;
            *all = all.merge(found);
        }
    }
    let row = |([a, b], (count, all)): ([&str; 2], (u64, Difference))| {
        let error = if all.non_finite > 0 { "NaN or Inf".into() } else { significant(all.rel_l2(), 3) };
        vec![a.into(), b.into(), human::grouped(count), human::magnitude(all.elements), error]
    };
    write_table(
        out,
        &["A", "B", ">Tensors", ">Values", ">Relative error"],
        by_types.into_iter().map(row).collect(),
    )
}

fn write_tensors(out: &mut impl Write, comparison: &Comparison) -> io::Result<()> {
    let row = |index: usize| {
        let pair = &comparison.pairs[index];
        let outcome = comparison.outcome(index)?;
        let [a, b] =
            [0, 1].map(|side| comparison.entry(pair, side).map_or("", |entry| entry.type_name()).into());
        let figures = outcome.figures();
        let note =
            outcome.note.as_ref().map(|note| without_folders(note, comparison)).or_else(|| pair.transform());
        Some(vec![
            pair.name().into(),
            pair.other_name().unwrap_or("").into(),
            outcome.label().into(),
            a,
            b,
            figures.relative,
            figures.weighted,
            figures.largest,
            figures.cosine,
            note.unwrap_or_default(),
        ])
    };
    #[rustfmt::skip]
    let headings = [
        "Tensor", "Paired with", "Status", "A", "B", ">Relative error", ">Weighted", ">Largest error", ">Cosine", "Note",
    ];
    write_table(out, &headings, comparison.worst_first().into_iter().filter_map(row).collect())
}

/// Writes a Markdown table without its empty columns. Writes nothing if all columns are empty.
fn write_table(out: &mut impl Write, headings: &[&str], mut rows: Vec<Vec<String>>) -> io::Result<()> {
    let used: Vec<usize> =
        (0..headings.len()).filter(|&at| rows.iter().any(|row| !row[at].is_empty())).collect();
    if used.is_empty() {
        return Ok(());
    }
    for row in &mut rows {
        *row = used.iter().map(|&at| std::mem::take(&mut row[at])).collect();
    }
    let headings: Vec<&str> = used.iter().map(|&at| headings[at]).collect();
    write!(out, "\n{}", markdown_table(&headings, &rows))
}
