//! Text dumps of one array, as programs, people and spreadsheets save them.

mod cell;
mod decimal;
mod dialect;
mod parse;
mod pieces;
mod printed;

use parse::Parser;
use pieces::Pieces;
use printed::Rows;

use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::limits;
use crate::shape::{self, Shape};
use crate::source::Source;

/// What is known of a dump from outside it.
#[derive(Default, Clone, Copy)]
pub struct Expected {
    pub count: Option<u64>,
    pub dtype: Option<DType>,
}

pub struct Dump {
    pub shape: Shape,
    pub dtype: DType,
    /// Little-endian values.
    pub bytes: Vec<u8>,
    /// The shape of the matrix, when the dump is only its corner.
    pub corner_of: Option<Shape>,
    /// Why another reading is as likely as this one.
    pub doubt: Option<&'static str>,
}

/// A line that is neither blank nor a comment, and its number.
type TextLine<'a> = (usize, &'a str);

fn content(text: &str) -> impl Iterator<Item = TextLine<'_>> + Clone {
    (1..).zip(text.lines().map(|line| line.trim_matches(' '))).filter(|(_, line)| is_content(line))
}

fn is_content(line: &str) -> bool {
    // A spreadsheet's error, and the `""` that pandas writes for NaN, are missing values and must not vanish.
    if line.starts_with('#') {
        return cell::SPREADSHEET_ERRORS.iter().any(|error| line.starts_with(error));
    }
    line == "\"\"" || line.contains(|c: char| !c.is_whitespace() && !",;\"[]{}`".contains(c))
}

pub fn read(source: &Source, expected: Expected) -> Result<Dump> {
    if source.size() > limits::TEXT_BYTES {
        bail!("a text dump may be at most {}; save it as npy", human::bytes(limits::TEXT_BYTES));
    }
    let is_enough = |head: &str| dialect::is_enough(head) && !printed::starts_array(head);
    let (head, is_whole) = Pieces::new(source).head(is_enough)?;
    match printed::brackets(&head).filter(|_| is_whole) {
        Some(array) => read_array(source, array, expected),
        None if is_whole => read_lines(source, &head, expected),
        None => read_lines(source, dialect::without_cut_line(&head), expected),
    }
}

fn read_array(source: &Source, array: &str, expected: Expected) -> Result<Dump> {
    let read_text = |text: &str| {
        read_lines(&Source::memory(source.to_string(), text.as_bytes().to_vec()), text, expected)
    };
    let Some(Rows { text, outer: mut nested }) = printed::rows(array) else { return read_text(array) };
    let mut dump = read_text(&text)?;
    let count = shape::len(&dump.shape);
    nested.push(count.checked_div(shape::len(&nested)).unwrap_or(0));
    // A row of names is no row of values.
    if shape::len(&nested) == count {
        dump.shape = nested;
    }
    Ok(dump)
}

fn read_lines(source: &Source, head: &str, expected: Expected) -> Result<Dump> {
    let (declared, shown) = shape_comment(head);
    let stated = shown.as_ref().or(declared.as_ref());
    let count = stated.map(|shape| shape::len(shape)).or(expected.count);
    let mut dump = likeliest_reading(source, head, Expected { count, ..expected })?;
    if let Some(stated) = stated {
        dump.shape = fitted(&dump.shape, stated)?;
        dump.corner_of = declared.clone().filter(|whole| whole != stated);
    }
    Ok(dump)
}

/// Returns the first reading that gives the expected count of values, or else the first of all.
fn likeliest_reading(source: &Source, head: &str, expected: Expected) -> Result<Dump> {
    let (dialects, doubt) = dialect::readings(content(head));
    let mut readings = dialects.into_iter().map(|dialect| {
        let first_line = content(head).nth(dialect.skipped_lines).map_or(usize::MAX, |(number, _)| number);
        let dtype = narrowest_type(expected.dtype);
        Parser { dialect, first_line, dtype, keeps_integers: expected.dtype.is_none() }.parse(source)
    });
    let Some(first) = readings.next() else { bail!("it is text, but holds no rows of numbers") };
    if let Some(count) = expected.count {
        let fits =
            |reading: &Result<Dump>| reading.as_ref().is_ok_and(|dump| shape::len(&dump.shape) == count);
        if fits(&first) {
            return first;
        }
        if let Some(other) = readings.find(fits) {
            return other;
        }
    }
    Ok(Dump { doubt, ..first? })
}

/// Returns the type to try first: F32, unless the expected type needs a wider one.
fn narrowest_type(expected: Option<DType>) -> DType {
    match expected {
        Some(wide @ (DType::I64 | DType::U64 | DType::C64 | DType::F64)) => wide,
        Some(DType::I32 | DType::U32) => DType::I64,
        _ => DType::F32,
    }
}

/// Returns `wanted` as a shape. Fails unless it has as many elements as `found`.
pub fn fitted(found: &[u64], wanted: &[u64]) -> Result<Shape> {
    if shape::len(found) != shape::len(wanted) {
        let found = human::counted(shape::len(found), "value");
        let needed = human::grouped(shape::len(wanted));
        bail!("it holds {found}, but the shape {} needs {needed}", human::shape(wanted));
    }
    Ok(wanted.into())
}

/// Returns the shapes in a leading `# shape: 300x260, showing: 256x256`.
fn shape_comment(text: &str) -> (Option<Shape>, Option<Shape>) {
    const LINES_SEARCHED: usize = 20;
    let comments = text
        .lines()
        .take(LINES_SEARCHED)
        .filter_map(|line| line.trim_start_matches([' ', '"']).strip_prefix('#'));
    let parse = |text: &str| {
        shape::parse(text.trim_matches([':', '=', ' ', '"'])).ok().filter(|shape| !shape.is_empty())
    };
    for comment in comments.map(str::to_lowercase) {
        if let Some(shapes) = comment.trim_start().strip_prefix("shape") {
            let (whole, shown) = shapes.split_once("showing").unwrap_or((shapes, ""));
            return (parse(whole), parse(shown));
        }
    }
    (None, None)
}
