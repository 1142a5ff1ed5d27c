//! Works out how a text dump is laid out: separator, decimal mark, titles and label columns.

use super::Line;
use super::cell::is_number;

/// Lines of text that may come before the numbers.
const MOST_TITLES: usize = 50;
const SAMPLED_LINES: usize = 1000;
const SAMPLED_BYTES: usize = 1 << 18;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    /// `None` for any run of blanks.
    separator: Option<char>,
    pub decimal_comma: bool,
    pub skipped_lines: usize,
    pub skipped_columns: usize,
}

impl Dialect {
    pub fn cells<'a>(&self, line: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
        let (separator, mut quoted) = (self.separator, false);
        let splits = move |c: char| {
            quoted ^= c == '"';
            !quoted && separator.map_or(c.is_whitespace(), |separator| c == separator)
        };
        let is_padding = |c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '[' | ']' | '{' | '}');
        line.split(splits)
            .map(move |cell| cell.trim_matches(is_padding))
            .filter(move |cell| separator.is_some() || !cell.is_empty())
    }

    /// The cells of `line` that should be values, without labels before them or empty ones after.
    pub fn row<'a, 'b>(&self, line: &'a str, cells: &'b mut Vec<&'a str>) -> &'b [&'a str] {
        cells.clear();
        cells.extend(self.cells(line).skip(self.skipped_columns));
        &cells[..cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)]
    }

    /// The likeliest dialect for `lines`, with nothing skipped.
    fn of(lines: &[&str]) -> Self {
        let any = |test: &dyn Fn(&str) -> bool| lines.iter().any(|line| test(line));
        let comma_then_blank =
            any(&|line| line.contains(", ") || line.contains(",\t") || line.ends_with(','));
        let separator = match () {
            _ if any(&|line| line.trim_end_matches(';').contains(';')) => Some(';'),
            _ if comma_then_blank || any(&|line| line.contains("\",")) => Some(','),
            _ if any(&|line| line.ends_with(';')) => Some(';'),
            _ if any(&|line| line.contains('\t'))
                && !any(&|line| line.split('\t').any(|cell| cell.trim().contains(' '))) =>
            {
                Some('\t')
            }
            _ if any(&|line| {
                line.split_whitespace()
                    .any(|word| word.matches(',').count() > 1 || word.contains(',') && word.contains('.'))
            }) =>
            {
                Some(',')
            }
            _ if any(&|line| line.contains(',')) && !any(&|line| line.trim().contains([' ', '\t'])) => {
                Some(',')
            }
            _ => None,
        };
        let plain = Self { separator, decimal_comma: false, skipped_lines: 0, skipped_columns: 0 };
        let any_cell =
            |mark: char| any(&|line| plain.cells(line).any(|cell| cell.contains(mark) && is_number(cell)));
        // With both marks about, the commas may group thousands, and such a cell is refused.
        let may_be_thousands =
            separator != Some(';') && all_like_thousands(lines.iter().flat_map(|line| plain.cells(line)));
        Self { decimal_comma: any_cell(',') && !any_cell('.') && !may_be_thousands, ..plain }
    }
}

/// Whether every cell with a comma is like `12,500`, which could be either number.
fn all_like_thousands<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let mut split = cells.filter_map(|cell| cell.trim_start_matches('-').split_once(','));
    split.all(|(whole, part)| (1..=3).contains(&whole.len()) && !whole.starts_with('0') && part.len() == 3)
}

/// A line of words. One that is mostly numbers, or starts like one, is data with a mistake in it.
fn is_title(line: &str) -> bool {
    let words =
        line.split(|c: char| c.is_whitespace() || ",;\"'[]{}".contains(c)).filter(|word| !word.is_empty());
    let (numbers, others): (Vec<&str>, Vec<&str>) = words.partition(|word| is_number(word));
    let starts_as_number = line
        .trim_start_matches([' ', '\t', '"', '[', '-', '+', '.'])
        .starts_with(|c: char| c.is_ascii_digit());
    let has_values = numbers.iter().any(|number| number.contains('.'));
    !others.is_empty()
        && !line.starts_with('#')
        && !starts_as_number
        && (others.len() > numbers.len() || !has_values && others.len() + 1 >= numbers.len())
}

/// The ways to read `lines`, likeliest first, and what to say if nothing chooses between the first two.
pub(super) fn readings<'a>(
    lines: impl Iterator<Item = Line<'a>> + Clone,
) -> (Vec<Dialect>, Option<&'static str>) {
    let lines = lines.map(|(_, line)| line);
    let titles = lines.clone().take(MOST_TITLES).take_while(|line| is_title(line)).count();
    let first_len = lines.clone().nth(titles).map_or(1, str::len).max(1);
    let sample: Vec<&str> =
        lines.clone().skip(titles).take((SAMPLED_BYTES / first_len).clamp(4, SAMPLED_LINES)).collect();
    if sample.is_empty() || titles == MOST_TITLES {
        return (Vec::new(), None);
    }
    let mut dialect = Dialect { skipped_lines: titles, ..Dialect::of(&sample) };
    let row = |line| dialect.cells(line).collect::<Vec<_>>();
    let mut rows: Vec<Vec<&str>> = sample.iter().take(20).map(|line| row(line)).collect();
    let mut heading = titles.checked_sub(1).and_then(|last| lines.clone().nth(last)).map(row);

    // pandas heads its columns 0, 1, 2 … and leaves the corner above its row numbers empty.
    let counts_up = |cells: &[&str]| cells.iter().enumerate().all(|(at, cell)| cell.parse() == Ok(at));
    if rows.len() > 1
        && rows[0].len() > 1
        && rows[0][0].is_empty()
        && !rows[1][0].is_empty()
        && counts_up(&rows[0][1..])
    {
        heading = Some(rows.remove(0));
        dialect.skipped_lines += 1;
    }
    let is_label = |column: usize| {
        let unnamed = heading
            .as_ref()
            .is_some_and(|names| names.len() == rows[0].len() && names.get(column) == Some(&""));
        let is_word = |cell: &&str| {
            cell.is_empty() || rows.len() > 1 && cell.starts_with(char::is_alphabetic) && !is_number(cell)
        };
        column + 1 < rows[0].len() && (unnamed || rows.iter().all(|row| row.get(column).is_some_and(is_word)))
    };
    dialect.skipped_columns = (0..).take_while(|&column| is_label(column)).count();

    if dialect.separator == Some(',') && sample.iter().all(|line| is_number(line) && !line.contains('.')) {
        return one_comma_a_line(dialect, &sample);
    }
    if dialect.skipped_lines == 0 && rows.len() > 1 && counts_up(&rows[0]) {
        let has_fractions = |row: &Vec<&str>| row.iter().all(|cell| cell.contains(['.', ',', 'e']));
        let is_likely = dialect.separator.is_some() && rows[0].len() > 1 && has_fractions(&rows[1]);
        let doubt = "its first row counts 0, 1, 2 …, and may be a heading or values";
        return (vec![dialect, Dialect { skipped_lines: 1, ..dialect }], is_likely.then_some(doubt));
    }
    (vec![dialect], None)
}

/// Lines such as `3,25` are one number or two.
fn one_comma_a_line(pairs: Dialect, sample: &[&str]) -> (Vec<Dialect>, Option<&'static str>) {
    let decimals = Dialect { separator: None, decimal_comma: true, skipped_columns: 0, ..pairs };
    let cannot_be_pair = |line: &&str| {
        line.split_once(',').is_none_or(|(whole, part)| {
            whole == "-0" || part.len() > 1 && part.starts_with('0') || part.contains(['e', 'E'])
        })
    };
    match sample.iter().any(cannot_be_pair) {
        true => {
            (vec![Dialect { decimal_comma: !all_like_thousands(sample.iter().copied()), ..decimals }], None)
        }
        false => (vec![pairs, decimals], Some("its commas may separate two columns or mark decimals")),
    }
}
