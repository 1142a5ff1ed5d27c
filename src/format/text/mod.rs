//! Text dumps of one array, as programs, people and spreadsheets save them.

mod cell;
mod dialect;

use dialect::Dialect;
use rayon::prelude::*;

use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::shape::{self, Shape};
use crate::source::Source;
use crate::{human, limits};

/// Text that one thread parses at a time.
const TASK_BYTES: usize = 1 << 16;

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
type Line<'a> = (usize, &'a str);

fn content(text: &str) -> impl Iterator<Item = Line<'_>> + Clone {
    // A spreadsheet's error, and the `""` that pandas writes for NaN, are missing values and must not vanish.
    const ERRORS: [&str; 9] =
        ["#DIV/0!", "#N/A", "#NUM!", "#VALUE!", "#REF!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!"];
    let is_content = |line: &str| match line.starts_with('#') {
        true => ERRORS.iter().any(|error| line.starts_with(error)),
        false => line == "\"\"" || line.contains(|c: char| !c.is_whitespace() && !",;\"[]{}`".contains(c)),
    };
    (1..).zip(text.lines().map(|line| line.trim_matches(' '))).filter(move |(_, line)| is_content(line))
}

pub fn read(source: &Source, expected: Expected) -> Result<Dump> {
    if source.size() > limits::TEXT_BYTES {
        bail!("a text dump may be at most {}; save it as npy", human::bytes(limits::TEXT_BYTES));
    }
    let bytes = source.head(u64::MAX)?.into_owned();
    let mut text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    // As Python prints an array.
    if ["tensor([", "array(["].iter().any(|start| text.trim_start().starts_with(start))
        && let Some((first, last)) = text.find('[').zip(text.rfind(']'))
    {
        text = text[first..last.max(first)].to_owned().into();
    }
    let (declared, shown) = shape_comment(&text);
    let stated = shown.as_ref().or(declared.as_ref());
    let count = stated.map(|shape| shape::len(shape)).or(expected.count);

    let (readings, doubt) = dialect::readings(content(&text));
    let mut outcomes = readings.iter().map(|dialect| parse_wide_enough(&text, dialect, expected.dtype));
    let is_wanted =
        |outcome: &Result<Dump>| outcome.as_ref().is_ok_and(|dump| Some(shape::len(&dump.shape)) == count);
    let Some(first) = outcomes.next() else { bail!("it is text, but holds no rows of numbers") };
    let mut dump = match first {
        _ if is_wanted(&first) => first?,
        _ if let Some(other) = count.and_then(|_| outcomes.find(is_wanted)) => other?,
        _ => Dump { doubt, ..first? },
    };
    if let Some(stated) = stated {
        dump.shape = fitted(&dump.shape, stated)?;
        dump.corner_of = declared.clone().filter(|whole| whole != stated);
    }
    Ok(dump)
}

/// `wanted`, if it has as many elements as `found`.
pub fn fitted(found: &[u64], wanted: &[u64]) -> Result<Shape> {
    if shape::len(found) != shape::len(wanted) {
        let (found, needed) =
            (human::counted(shape::len(found), "value"), human::grouped(shape::len(wanted)));
        bail!("it holds {found}, but the shape {} needs {needed}", human::shape(wanted));
    }
    Ok(wanted.into())
}

/// The shapes in a leading `# shape: 300x260, showing: 256x256`.
fn shape_comment(text: &str) -> (Option<Shape>, Option<Shape>) {
    let comments =
        text.lines().take(20).filter_map(|line| line.trim_start_matches([' ', '"']).strip_prefix('#'));
    let parse = |text: &str| {
        shape::parse(text.trim_matches([':', '=', ' ', '"'])).ok().filter(|shape| !shape.is_empty())
    };
    let found = comments.map(str::to_lowercase).find_map(|comment| {
        let shapes = comment.trim_start().strip_prefix("shape")?;
        let (whole, shown) = shapes.split_once("showing").unwrap_or((shapes, ""));
        Some((parse(whole), parse(shown)))
    });
    found.unwrap_or_default()
}

/// At F32 precision, unless the values or the expected type need more.
fn parse_wide_enough(text: &str, dialect: &Dialect, expected: Option<DType>) -> Result<Dump> {
    let mut dtype = match expected {
        Some(wide @ (DType::I64 | DType::U64 | DType::C64 | DType::F64)) => wide,
        Some(DType::I32 | DType::U32) => DType::I64,
        _ => DType::F32,
    };
    loop {
        match parse(text, dialect, dtype, expected.is_none())? {
            Ok(dump) => return Ok(dump),
            Err(wider) => dtype = wider,
        }
    }
}

/// The dump, or the wider type to try instead.
fn parse(text: &str, dialect: &Dialect, dtype: DType, keep_integers: bool) -> Result<Result<Dump, DType>> {
    let mut lines = content(text).skip(dialect.skipped_lines).peekable();
    let first = lines.peek().copied().unwrap_or((0, ""));
    let width = dialect.row(first.1, &mut Vec::new()).len();
    let parser = RowParser { dialect, dtype, keep_integers, first_number: first.0, width };
    // Batches bound the list of lines, which for a flat dump is larger than its values.
    let per_task = (TASK_BYTES / first.1.len().max(8)).max(1);
    let (mut bytes, mut rows) = (Vec::new(), 0);
    while lines.peek().is_some() {
        let batch: Vec<Line> = lines.by_ref().take(64 * per_task).collect();
        for parsed in batch.par_chunks(per_task).map(|lines| parser.parse(lines)).collect::<Vec<_>>() {
            match parsed? {
                Ok(values) => bytes.extend(values),
                Err(wider) => return Ok(Err(wider)),
            }
        }
        rows += batch.len() as u64;
    }
    let shape = Shape::from_slice(&[rows, width as u64][..if width == 1 { 1 } else { 2 }]);
    Ok(Ok(Dump { shape, dtype, bytes, corner_of: None, doubt: None }))
}

struct RowParser<'a> {
    dialect: &'a Dialect,
    dtype: DType,
    keep_integers: bool,
    /// The line that set the width.
    first_number: usize,
    width: usize,
}

impl RowParser<'_> {
    fn parse(&self, lines: &[Line]) -> Result<Result<Vec<u8>, DType>> {
        let Self { dialect, dtype, keep_integers, first_number, width } = *self;
        let (mut bytes, mut cells) = (Vec::new(), Vec::new());
        for &(number, line) in lines {
            let row = dialect.row(line, &mut cells);
            for (column, text) in (dialect.skipped_columns + 1..).zip(row) {
                match cell::push(text, dialect.decimal_comma, dtype, keep_integers, &mut bytes) {
                    Ok(()) => {}
                    Err(cell::Refusal::Needs(wider)) => return Ok(Err(wider)),
                    Err(cell::Refusal::NoNumber) if text.is_empty() => {
                        bail!("line {number}, column {column} is empty")
                    }
                    Err(cell::Refusal::NoNumber) => {
                        let doubt = if text.contains(',') {
                            "; its comma may group thousands or mark decimals"
                        } else {
                            ""
                        };
                        bail!(
                            "line {number}, column {column}: `{}` is not a number{doubt}",
                            human::truncate(text, 40)
                        )
                    }
                }
            }
            if row.len() != width {
                bail!(
                    "line {number} has {}, but line {first_number} has {width}",
                    human::counted(row.len(), "value")
                );
            }
        }
        Ok(Ok(bytes))
    }
}
