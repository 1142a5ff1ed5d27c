//! Tables for other programs to show, in which text from a file stays text.

use std::io::Write;

use crate::human;

/// Unquoted, a name with a semicolon would be several cells to some spreadsheets.
pub fn writer<W: Write>(out: W) -> csv::Writer<W> {
    csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out)
}

/// `text` as a spreadsheet will show it and not run it.
pub fn inert(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", human::printable(text))
}

/// `text` on one line, with nothing that Markdown would take for markup, a link or the end of a cell.
pub fn markdown_text(text: &str) -> String {
    let mut escaped = String::new();
    for c in human::printable(text).chars() {
        if "\\`*_[]<>|~&!#$:@".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// A heading that starts with `>` is aligned right.
pub fn markdown_table(headings: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let headings = || headings.iter().map(AsRef::as_ref);
    let mut text =
        line(headings().map(|heading| markdown_text(heading.strip_prefix('>').unwrap_or(heading))).collect());
    text += &line(
        headings().map(|heading| if heading.starts_with('>') { "---:" } else { "---" }.into()).collect(),
    );
    for row in rows {
        text += &line(row.iter().map(|cell| markdown_text(cell)).collect());
    }
    text
}
