//! Text for people: sizes, counts, numbers, and file text made safe for a terminal.

use std::borrow::Cow;
use std::cmp::Ordering;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Returns whether a terminal would act on `c`, or reorder the text around it, instead of showing it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{200e}' | '\u{200f}')
}

/// Returns `text` with its control characters escaped, including line breaks.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape_where(text, is_unprintable)
}

/// Like [`printable`], but keeps line breaks and tabs.
pub fn printable_lines(text: &str) -> Cow<'_, str> {
    escape_where(text, |c| is_unprintable(c) && c != '\n' && c != '\t')
}

fn escape_where(text: &str, escaped: impl Fn(char) -> bool) -> Cow<'_, str> {
    // Nearly every name is printable ASCII, which is told without a branch for each character.
    let is_plain = text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
    if is_plain || !text.chars().any(&escaped) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if escaped(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

/// Shortens `text` to at most `width` columns by replacing its middle with `…`, since names differ at both ends.
pub fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let Some(room) = width.checked_sub(1) else { return "".into() };
    let head = bytes_within(text.chars(), room / 2);
    let tail = bytes_within(text.chars().rev(), room - room / 2);
    format!("{}…{}", &text[..head], &text[text.len() - tail..]).into()
}

/// Shortens `text` to at most `width` columns by replacing its end with `…`.
pub fn truncate(text: &str, width: usize) -> Cow<'_, str> {
    if bytes_within(text.chars(), width) == text.len() {
        return text.into();
    }
    let Some(room) = width.checked_sub(1) else { return "".into() };
    format!("{}…", &text[..bytes_within(text.chars(), room)]).into()
}

/// Returns the length in bytes of as many of `chars` as fit in `width` columns.
fn bytes_within(chars: impl Iterator<Item = char>, width: usize) -> usize {
    let mut columns = 0;
    let mut bytes = 0;
    for c in chars {
        columns += c.width().unwrap_or(0);
        if columns > width {
            break;
        }
        bytes += c.len_utf8();
    }
    bytes
}

/// Returns the lines of `text`, broken at spaces where possible to fit `width` columns.
pub fn wrapped(text: &str, width: usize) -> impl Iterator<Item = String> {
    text.lines().flat_map(move |line| {
        let mut rest = Some(line);
        std::iter::from_fn(move || {
            let line = rest.take()?;
            let (piece, later) = line.split_at(break_point(line, width));
            if !later.is_empty() {
                rest = Some(later);
            }
            Some(piece.replace('\t', "  "))
        })
    })
}

/// Returns the byte offset at which to wrap `line`: after the last space in the second half of the row, or else where
/// the row is full.
fn break_point(line: &str, width: usize) -> usize {
    // A row takes at least one character, so that wrapping ends at any width.
    let first_character = line.chars().next().map_or(0, char::len_utf8);
    let full = bytes_within(line.chars(), width).max(first_character);
    match line[..full].rfind(' ') {
        Some(space) if full < line.len() && space > full / 2 => space + 1,
        _ => full,
    }
}

/// Formats a size in bytes, such as `709 KiB` or `28.7 MiB`.
pub fn bytes(count: u64) -> String {
    scaled(count, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"], 100.0)
}

/// Formats a count briefly, such as `134.5 M`. Counts below 10,000 are written in full.
pub fn magnitude(count: u64) -> String {
    if count < 10_000 {
        grouped(count)
    } else {
        scaled(count, 1000.0, &["", "K", "M", "B", "T", "P", "E"], 1000.0)
    }
}

/// Formats `count` in the largest of `units` that it reaches, with one decimal if the result is below `whole_from`.
fn scaled(count: u64, step: f64, units: &[&str], whole_from: f64) -> String {
    let mut value = count as f64;
    let mut unit = 0;
    while value >= step - 0.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    // As integers: a float with few digits takes the formatter's slow path, once for each row of a listing.
    if unit > 0 && value < whole_from - 0.05 {
        let tenths = (value * 10.0).round_ties_even() as u64;
        format!("{}.{} {}", tenths / 10, tenths % 10, units[unit])
    } else {
        format!("{} {}", value.round_ties_even() as u64, units[unit])
    }
}

/// Formats a count with thousands separators, such as `884,736`.
pub fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// Formats a count with its noun, such as `1 tensor` or `1,024 tensors`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Formats `value` to `digits` significant digits. It uses an exponent below 0.001 and from 1,000,000 up.
pub fn significant(value: f64, digits: usize) -> String {
    if value == 0.0 {
        return "0".into();
    }
    if !value.is_finite() {
        return value.to_string().to_lowercase();
    }
    let scientific = format!("{value:.*e}", digits.saturating_sub(1));
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    match exponent.parse::<i32>().unwrap_or(0) {
        exponent @ -3..=5 => {
            let decimals = (digits as i32 - 1 - exponent).max(0) as usize;
            without_trailing_zeros(&format!("{value:.decimals$}")).into()
        }
        _ => format!("{}e{exponent}", without_trailing_zeros(mantissa)),
    }
}

fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

/// Formats `part / whole` as a percentage. It shows 0 % or 100 % only when that is exact.
pub fn percent(part: u64, whole: u64) -> String {
    let share = 100.0 * part as f64 / whole.max(1) as f64;
    if part > 0 && share < 0.01 {
        return "<0.01 %".into();
    }
    if part < whole && share > 99.9 {
        return ">99.9 %".into();
    }
    let digits = if share < 1.0 { 2 } else { 3 };
    format!("{} %", significant(share, digits))
}

/// Formats a shape, such as `576 × 1536`.
pub fn shape(dims: &[u64]) -> String {
    if dims.is_empty() { "scalar".into() } else { joined(dims, " × ") }
}

/// Formats an index, such as `[2, 5, 32]`.
pub fn index(position: &[u64]) -> String {
    format!("[{}]", joined(position, ", "))
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Lists the first `shown` items and counts the rest, as in `a, b and 3 more`.
pub fn some_of(mut items: impl Iterator<Item = impl ToString>, shown: usize) -> String {
    let first = joined(items.by_ref().take(shown), ", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {} more", grouped(more as u64)),
    }
}

/// Lists the three `names` that are most like `typed`, which may be a glob.
pub fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> String {
    const LONGEST_NAME: usize = 200;
    // Separators are what people forget or mistake most.
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let wanted = letters(typed);
    let likeness = |name: &str| {
        let name = letters(&shorten(name, LONGEST_NAME));
        if name.contains(&wanted) { 1.0 } else { strsim::sorensen_dice(&name, &wanted) }
    };
    let mut near: Vec<(f64, &str)> = names.map(|name| (likeness(name), name)).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    joined(near.iter().take(3).map(|near| shorten(near.1, LONGEST_NAME)), ", ")
}

/// Strips the prefix and suffix that all `names` share, cutting only at `-`, `.` or `/`. For example,
/// `smol-Q8_0.gguf` and `smol-F16.gguf` become `Q8_0` and `F16`.
pub fn without_shared_ends<'a>(names: &[&'a str]) -> Vec<&'a str> {
    const SEPARATORS: [char; 3] = ['-', '.', '/'];
    let [first, _, ..] = names else { return names.into() };
    let is_shared_start =
        |start: &&str| names.iter().all(|name| name.len() > start.len() && name.starts_with(start));
    let starts = first.rmatch_indices(SEPARATORS).map(|(at, _)| &first[..=at]);
    let skipped = starts.into_iter().find(is_shared_start).map_or(0, str::len);
    let rests: Vec<&str> = names.iter().map(|name| &name[skipped..]).collect();
    let is_shared_end = |end: &&str| rests.iter().all(|rest| rest.len() > end.len() && rest.ends_with(end));
    let ends = rests[0].match_indices(SEPARATORS).map(|(at, _)| &rests[0][at..]);
    let dropped = ends.into_iter().find(is_shared_end).map_or(0, str::len);
    rests.iter().map(|rest| &rest[..rest.len() - dropped]).collect()
}

/// Draws a bar that fills the fraction `share` of `width` columns. Any share above zero is visible.
pub fn bar(share: f64, width: usize) -> String {
    let eighths = (share.clamp(0.0, 1.0) * width as f64 * 8.0).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// Orders names so that `layers.2` comes before `layers.10`.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let common = common_start(a, b);
    // The names may first differ in the middle of a number, which must be compared as a whole.
    let number_start = a[..common].iter().rposition(|c| !c.is_ascii_digit()).map_or(0, |at| at + 1);
    let digits_a = leading_digits(&a[number_start..]);
    let digits_b = leading_digits(&b[number_start..]);
    if digits_a.is_empty() || digits_b.is_empty() || digits_a.len() == digits_b.len() {
        return a.get(common).cmp(&b.get(common));
    }
    // Equal numbers are ordered by their padding, which keeps the order total.
    number_key(digits_a).cmp(&number_key(digits_b)).then(digits_a.len().cmp(&digits_b.len()))
}

/// Returns the length of the common prefix. Neighbouring names share a long one, so it compares eight bytes at a
/// time.
pub fn common_start(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    let skipped = 8 * words.take_while(|(x, y)| x == y).count();
    skipped + a[skipped..].iter().zip(&b[skipped..]).take_while(|(x, y)| x == y).count()
}

fn leading_digits(text: &[u8]) -> &[u8] {
    &text[..text.iter().take_while(|c| c.is_ascii_digit()).count()]
}

/// Returns a key that sorts in numeric order, however many digits the number has.
fn number_key(digits: &[u8]) -> (usize, &[u8]) {
    let unpadded = &digits[digits.iter().take_while(|&&c| c == b'0').count()..];
    (unpadded.len(), unpadded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_sort_by_value() {
        let mut names = ["l.10.a", "l.2.b", "l.02.a", "l.2.a", "l.b", "l.", "l.100"];
        names.sort_by(|a, b| natural_order(a, b));
        assert_eq!(names, ["l.", "l.2.a", "l.2.b", "l.02.a", "l.10.a", "l.100", "l.b"]);
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }

    #[test]
    fn long_names_lose_their_middle() {
        assert_eq!(shorten("abcdefghij", 6), "ab…hij");
        assert_eq!(shorten("世界世界世界", 6), "世…界");
        assert_eq!(shorten("abc", 0), "");
    }

    #[test]
    fn lines_break_at_spaces_where_they_can() {
        let lines = |text, width| wrapped(text, width).collect::<Vec<_>>();
        assert_eq!(lines("one two three\n\nfour", 9), ["one two ", "three", "", "four"]);
        assert_eq!(lines("abcdefg", 3), ["abc", "def", "g"]);
        assert_eq!(lines("世界", 0), ["世", "界"]);
    }

    #[test]
    fn kindred_names_keep_what_tells_them_apart() {
        assert_eq!(without_shared_ends(&["smol-Q8_0.gguf", "smol-Q4_K_M.gguf"]), ["Q8_0", "Q4_K_M"]);
        assert_eq!(without_shared_ends(&["a/model.bin", "b/model.bin"]), ["a", "b"]);
        assert_eq!(without_shared_ends(&["only.gguf"]), ["only.gguf"]);
    }

    #[test]
    fn figures_are_short() {
        assert_eq!([bytes(1023), bytes(725_760), bytes(30_081_024)], ["1023 B", "709 KiB", "28.7 MiB"]);
        assert_eq!(magnitude(134_515_008), "134.5 M");
        assert_eq!(
            [significant(0.19712, 3), significant(-1.2e-4, 3), significant(999.96, 3)],
            ["0.197", "-1.2e-4", "1000"]
        );
        assert_eq!(
            [percent(1, 1 << 20), percent(99_999, 100_000), percent(1, 4)],
            ["<0.01 %", ">99.9 %", "25 %"]
        );
    }
}
