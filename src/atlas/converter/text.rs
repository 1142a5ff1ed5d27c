//! Finds the sections of the two files, and splits their lines.

use std::sync::LazyLock;

const GENERATED: &str = include_str!("../../../assets/atlas/converter.txt");
const OVERRIDES: &str = include_str!("../../../assets/atlas/converter-overrides.txt");

/// The title and the text of each section. Overrides come last, so that their lines win.
static SECTIONS: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let sections = [GENERATED, OVERRIDES].into_iter().flat_map(|file| file.split("\n[").skip(1));
    sections.filter_map(|section| section.split_once("]\n")).collect()
});

/// The kind of a fact and then its fields, of which the last ones may be empty.
pub(super) type FactLine = [&'static str; 5];

pub(super) fn titles() -> impl Iterator<Item = &'static str> {
    SECTIONS.iter().map(|(title, _)| *title)
}

/// The lines of the sections with this title.
pub(super) fn lines(title: &str) -> Vec<FactLine> {
    lines_where(|own| own == title)
}

/// The lines of the sections that name this architecture, or all architectures with `*`.
pub(super) fn architecture_lines(name: &str) -> Vec<FactLine> {
    lines_where(|title| {
        let names = title.strip_prefix("architecture ").unwrap_or_default();
        names.split_whitespace().any(|own| own == name || own == "*")
    })
}

fn lines_where(is_wanted: impl Fn(&str) -> bool) -> Vec<FactLine> {
    let mut found = Vec::new();
    for (_, text) in SECTIONS.iter().filter(|(title, _)| is_wanted(title)) {
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let mut fields = line.split(" | ").map(str::trim);
            let line: FactLine = std::array::from_fn(|_| fields.next().unwrap_or_default());
            match line {
                ["like", other, ..] => found.extend(lines(other)),
                line => found.push(line),
            }
        }
    }
    found
}
