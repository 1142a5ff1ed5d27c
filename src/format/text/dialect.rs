//! Works out how a text dump is laid out: separator, decimal mark, titles and label columns.

use smallvec::SmallVec;

use super::cell::{is_number, is_value};
use super::{TextLine, content};

/// Lines of text that may come before the numbers.
const MOST_TITLES: usize = 50;
const FEWEST_SAMPLED: usize = 4;
const MOST_SAMPLED: usize = 1000;
/// Rows that tell whether a column holds labels.
const ROWS_FOR_LABELS: usize = 20;
const SAMPLED_BYTES: usize = 1 << 18;
/// This much of a dump that starts with values is enough, however few lines it has.
const LONGEST_HEAD: usize = 4 << 20;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    /// The character between cells, or `None` for any run of whitespace.
    separator: Option<char>,
    pub decimal_comma: bool,
    pub skipped_lines: usize,
    pub skipped_columns: usize,
}

impl Dialect {
    pub fn cells<'a>(&self, line: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
        let separator = self.separator;
        let mut quoted = false;
        let splits = move |c: char| {
            quoted ^= c == '"';
            !quoted && separator.map_or(c.is_whitespace(), |separator| c == separator)
        };
        let is_padding = |c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '[' | ']' | '{' | '}');
        line.split(splits)
            .map(move |cell| cell.trim_matches(is_padding))
            .filter(move |cell| separator.is_some() || !cell.is_empty())
    }

    /// Returns the cells of `line` that should be values, without labels before them or empty ones after.
    pub fn row<'a>(&self, line: &'a str) -> SmallVec<[&'a str; 8]> {
        let mut cells: SmallVec<_> = self.cells(line).skip(self.skipped_columns).collect();
        while cells.last() == Some(&"") {
            cells.pop();
        }
        cells
    }

    /// Returns the bytes that separate cells, if the fast parser applies: there are no decimal commas and no label
    /// columns.
    pub fn plain_separators(&self) -> Option<[u8; 2]> {
        let separators = self.separator.map_or(*b" \t", |separator| [separator as u8; 2]);
        (!self.decimal_comma && self.skipped_columns == 0).then_some(separators)
    }

    /// Returns the likeliest dialect for `lines`, with nothing skipped.
    fn of(lines: &[&str]) -> Self {
        let plain =
            Self { separator: separator(lines), decimal_comma: false, skipped_lines: 0, skipped_columns: 0 };
        let cells_with = |mark: char| {
            let marked = lines.iter().filter(move |line| line.contains(mark));
            marked.flat_map(|line| plain.cells(line)).filter(move |cell| cell.contains(mark))
        };
        // With both marks about, the commas may group thousands, and such a cell is refused.
        let decimal_comma = cells_with(',').any(is_number)
            && !cells_with('.').any(is_number)
            && (plain.separator == Some(';') || !all_like_thousands(cells_with(',')));
        Self { decimal_comma, ..plain }
    }
}

/// Guesses the separator, trying the strongest evidence first, since a comma may also mark decimals. `None` means
/// whitespace.
fn separator(lines: &[&str]) -> Option<char> {
    let any = |test: fn(&str) -> bool| lines.iter().any(|line| test(line));
    if any(|line| line.trim_end_matches(';').contains(';')) {
        return Some(';');
    }
    let has_comma = any(|line| line.contains(','));
    if has_comma
        && any(|line| line.ends_with(',') || [", ", ",\t", "\","].iter().any(|sign| line.contains(sign)))
    {
        return Some(',');
    }
    if any(|line| line.ends_with(';')) {
        return Some(';');
    }
    if any(|line| line.contains('\t')) && !any(|line| line.split('\t').any(|cell| cell.trim().contains(' ')))
    {
        return Some('\t');
    }
    if !has_comma {
        return None;
    }
    fn is_list(word: &str) -> bool {
        word.matches(',').count() > 1 || word.contains(',') && word.contains('.')
    }
    let has_blank = any(|line| line.trim().contains([' ', '\t']));
    (!has_blank || any(|line| line.split_whitespace().any(is_list))).then_some(',')
}

/// Returns whether every cell with a comma is like `12,500`, which could be either number.
fn all_like_thousands<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let mut split = cells.filter_map(|cell| cell.trim_start_matches('-').split_once(','));
    split.all(|(whole, part)| (1..=3).contains(&whole.len()) && !whole.starts_with('0') && part.len() == 3)
}

/// Returns whether `line` is a title. A line that is mostly numbers, or starts like one, is data with a mistake in
/// it.
fn is_title(line: &str) -> bool {
    if line.starts_with('#') || starts_as_number(line) {
        return false;
    }
    let (values, others): (Vec<&str>, Vec<&str>) = words(line).partition(|word| is_value(word));
    let has_fractions = values.iter().any(|value| value.contains('.'));
    let is_mostly_words = others.len() > values.len();
    let is_words_with_integers = !has_fractions && others.len() + 1 >= values.len();
    !others.is_empty() && (is_mostly_words || is_words_with_integers)
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || ",;\"'[]{}".contains(c)).filter(|word| !word.is_empty())
}

fn starts_as_number(line: &str) -> bool {
    line.trim_start_matches([' ', '\t', '"', '[', '-', '+', '.']).starts_with(|c: char| c.is_ascii_digit())
}

/// Returns the number of values in a line such as `bias,1,2`: one word, and then only values.
fn labelled_row_len(line: &str) -> Option<usize> {
    let mut words = words(line);
    words.next().filter(|label| !is_value(label))?;
    words.try_fold(0, |count, word| is_value(word).then_some(count + 1)).filter(|&count| count > 0)
}

fn count_titles<'a>(lines: impl Iterator<Item = &'a str> + Clone) -> usize {
    let titles = lines.clone().take(MOST_TITLES).take_while(|line| is_title(line)).count();
    // One line such as `x,1,2` may be a title. Several of them, with more of the kind or nothing after, are rows.
    let lengths: Vec<Option<usize>> = lines.take(titles + 1).map(labelled_row_len).collect();
    let Some(&last @ Some(_)) = lengths.last() else { return titles };
    let first_row = lengths.iter().rposition(|&length| length != last).map_or(0, |before| before + 1);
    if first_row + 1 < titles { first_row } else { titles }
}

/// Returns whether the start of a dump shows all that [`readings`] looks at.
pub(super) fn is_enough(head: &str) -> bool {
    if head.len() < SAMPLED_BYTES {
        return false;
    }
    let lines = content(head).map(|(_, line)| line);
    if head.len() >= LONGEST_HEAD && lines.clone().next().is_some_and(starts_as_number) {
        return true;
    }
    // The last line may be cut short.
    lines.clone().nth(count_titles(lines) + FEWEST_SAMPLED).is_some()
}

/// Returns the whole lines of `head`, if any of them has content.
pub(super) fn without_cut_line(head: &str) -> &str {
    match head.rsplit_once('\n') {
        Some((whole, _)) if content(whole).next().is_some() => whole,
        _ => head,
    }
}

/// Returns the possible dialects of `lines`, likeliest first, and a message if the choice is ambiguous.
pub(super) fn readings<'a>(
    lines: impl Iterator<Item = TextLine<'a>> + Clone,
) -> (Vec<Dialect>, Option<&'static str>) {
    let lines = lines.map(|(_, line)| line);
    let titles = count_titles(lines.clone());
    let first_len = lines.clone().nth(titles).map_or(1, str::len).max(1);
    let sampled = (SAMPLED_BYTES / first_len).clamp(FEWEST_SAMPLED, MOST_SAMPLED);
    let sample: Vec<&str> = lines.clone().skip(titles).take(sampled).collect();
    if sample.is_empty() || titles == MOST_TITLES {
        return (Vec::new(), None);
    }
    let mut dialect = Dialect { skipped_lines: titles, ..Dialect::of(&sample) };
    let row = |line| dialect.cells(line).collect::<Vec<_>>();
    let mut rows: Vec<Vec<&str>> = sample.iter().take(ROWS_FOR_LABELS).map(|line| row(line)).collect();
    let mut heading = titles.checked_sub(1).and_then(|last| lines.clone().nth(last)).map(row);
    if has_numbered_heading(&rows) {
        heading = Some(rows.remove(0));
        dialect.skipped_lines += 1;
    }
    dialect.skipped_columns = (0..).take_while(|&column| is_label(column, heading.as_deref(), &rows)).count();
    if sample.iter().all(|line| has_position(line)) {
        dialect.skipped_columns = 1;
    }

    if dialect.skipped_columns == 0 && has_numbered_rows(heading.as_deref(), &rows) {
        let is_quoted = sample.iter().all(|line| line.starts_with('"') && !line.ends_with('"'));
        let doubt = "its first column counts the rows and has no heading, and may be labels or values";
        return (vec![Dialect { skipped_columns: 1, ..dialect }, dialect], (!is_quoted).then_some(doubt));
    }
    if dialect.separator == Some(',') && sample.iter().all(|line| is_grouped_number(line)) {
        return (vec![dialect], Some("its commas may separate columns or group thousands"));
    }
    if dialect.separator == Some(',') && sample.iter().all(|line| is_number(line) && !line.contains('.')) {
        let has_two_names =
            heading.is_some_and(|names| names.len() == 2 && !names.iter().any(|name| name.contains(' ')));
        return one_comma_a_line(dialect, &sample, has_two_names);
    }
    let last_title = titles.checked_sub(1).and_then(|last| lines.clone().nth(last));
    if let Some(title) = last_title.filter(|title| labelled_row_len(title).is_some())
        && labelled_row_len(title) == labelled_row_len(sample[0])
        && !counts_up(&Vec::from_iter(words(title).skip(1)))
    {
        let doubt = "its first row has a label and whole numbers, and may be a heading or values";
        return (vec![dialect, Dialect { skipped_lines: titles - 1, ..dialect }], Some(doubt));
    }
    if dialect.skipped_lines == 0 && rows.len() > 1 && counts_up(&rows[0]) {
        let has_fractions = rows[1].iter().all(|cell| cell.contains(['.', ',', 'e']));
        let is_table = dialect.separator.is_some() && rows[0].len() > 1;
        // A program that writes 3.0 would not have written 0 for a value.
        let is_column = sample[0] == "0" && sample.iter().any(|line| line.ends_with(".0"));
        let is_likely = has_fractions && is_table || is_column;
        let doubt = "its first row counts 0, 1, 2 …, and may be a heading or values";
        return (vec![dialect, Dialect { skipped_lines: 1, ..dialect }], is_likely.then_some(doubt));
    }
    (vec![dialect], None)
}

fn counts_up(cells: &[&str]) -> bool {
    cells.iter().enumerate().all(|(at, cell)| cell.parse() == Ok(at))
}

/// Returns whether `line` starts with the position of its first value, as R prints vectors: `[1] 0.5 2`.
fn has_position(line: &str) -> bool {
    let position = line.strip_prefix('[').and_then(|rest| rest.split_once("] "));
    position.is_some_and(|(position, rest)| position.parse::<u64>().is_ok() && !rest.contains('['))
}

/// Returns whether the first column holds row numbers with no heading above them, as R and pandas print tables.
fn has_numbered_rows(heading: Option<&[&str]>, rows: &[Vec<&str>]) -> bool {
    let counts_from = |first: usize| {
        (first..).zip(rows).all(|(at, row)| row.first().is_some_and(|cell| cell.parse() == Ok(at)))
    };
    let is_one_short = heading.is_some_and(|names| names.len() > 1 && names.len() + 1 == rows[0].len());
    is_one_short && rows.len() > 1 && (counts_from(0) || counts_from(1))
}

/// Returns whether a whole line is like `12,500.25`.
fn is_grouped_number(line: &str) -> bool {
    let Some((whole, fraction)) = line.trim_start_matches('-').split_once('.') else { return false };
    let Some((first, groups)) = whole.split_once(',') else { return false };
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let starts_well = (1..=3).contains(&first.len()) && is_digits(first) && !first.starts_with('0');
    starts_well && is_digits(fraction) && groups.split(',').all(|group| group.len() == 3 && is_digits(group))
}

/// Returns whether the first row is pandas' default heading: an empty corner cell, then 0, 1, 2 and so on.
fn has_numbered_heading(rows: &[Vec<&str>]) -> bool {
    let [first, second, ..] = rows else { return false };
    first.len() > 1 && first[0].is_empty() && !second[0].is_empty() && counts_up(&first[1..])
}

/// Returns whether a column holds words, or has no name where the others have.
fn is_label(column: usize, heading: Option<&[&str]>, rows: &[Vec<&str>]) -> bool {
    let is_unnamed =
        heading.is_some_and(|names| names.len() == rows[0].len() && names.get(column) == Some(&""));
    let is_word = |cell: &&str| {
        cell.is_empty() || rows.len() > 1 && cell.starts_with(char::is_alphabetic) && !is_value(cell)
    };
    column + 1 < rows[0].len() && (is_unnamed || rows.iter().all(|row| row.get(column).is_some_and(is_word)))
}

/// Chooses the dialects for lines such as `3,25`, which may be one number or two.
fn one_comma_a_line(
    pairs: Dialect,
    sample: &[&str],
    has_two_names: bool,
) -> (Vec<Dialect>, Option<&'static str>) {
    let decimals = Dialect { separator: None, decimal_comma: true, skipped_columns: 0, ..pairs };
    let cannot_be_pair = |line: &&str| {
        line.split_once(',').is_none_or(|(whole, part)| {
            whole == "-0" || part.len() > 1 && part.starts_with('0') || part.contains(['e', 'E'])
        })
    };
    if sample.iter().any(cannot_be_pair) {
        return (
            vec![Dialect { decimal_comma: !all_like_thousands(sample.iter().copied()), ..decimals }],
            None,
        );
    }
    let doubt = "its commas may separate two columns or mark decimals";
    (vec![pairs, decimals], (!has_two_names).then_some(doubt))
}
