//! Helpers for CSV and Markdown tables, which keep text from a model file from acting as a formula or as markup.

use std::io::Write;
use std::path::Path;

use crate::display::human;

/// What a comparison or a series can be saved as.
#[derive(Clone, Copy)]
pub enum ReportFormat {
    Json,
    Csv,
    Markdown,
}

impl ReportFormat {
    pub fn of_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "json" => Some(Self::Json),
            "csv" => Some(Self::Csv),
            "md" | "markdown" => Some(Self::Markdown),
            _ => None,
        }
    }
}

/// Returns a CSV writer that quotes all text. Some spreadsheets would split an unquoted name at a semicolon.
pub fn writer<W: Write>(out: W) -> csv::Writer<W> {
    csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out)
}

/// Escapes `text` so that a spreadsheet shows it and does not run it as a formula.
pub fn inert(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", human::printable(text))
}

/// Escapes `text` for one line of Markdown, so that nothing in it becomes markup, a link or the end of a cell.
pub fn markdown_text(text: &str) -> String {
    const MARKUP: &str = "\\`*_[]<>|~&!#$:@";
    let mut escaped = String::new();
    for c in human::printable(text).chars() {
        // GitHub makes a link of whatever starts with `www.`, in either case.
        let starts_a_link =
            c == '.' && escaped.bytes().rev().take_while(|byte| matches!(byte, b'w' | b'W')).nth(2).is_some();
        if MARKUP.contains(c) || starts_a_link {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// Returns a Markdown table. A column whose heading starts with `>` is aligned right.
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_becomes_no_link() {
        assert_eq!(super::markdown_text("www.a WWW.b https://c.d"), r"www\.a WWW\.b https\://c.d");
    }
}
