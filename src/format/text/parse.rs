//! Turns the lines of a dump into values, on all cores.

use rayon::prelude::*;

use super::cell::{self, Refusal};
use super::dialect::Dialect;
use super::pieces::{Pieces, TextPiece};
use super::{Dump, is_content};
use crate::compute::control::Control;
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::shape::Shape;
use crate::source::Source;

/// Pieces in a batch, for each thread.
const PIECES_A_THREAD: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Parser {
    pub dialect: Dialect,
    /// The number of the first line with values.
    pub first_line: usize,
    pub dtype: DType,
    /// Whether an integer that F32 would round calls for a wider type.
    pub keeps_integers: bool,
}

/// The result of parsing one piece of text.
#[derive(Default)]
struct ParsedPiece {
    bytes: Vec<u8>,
    /// The number of each line, and how many values it has here.
    lines: Vec<(usize, usize)>,
    /// The cell at which parsing stopped, and why. The last item of `lines` counts the values before it.
    stop: Option<(Refusal, String)>,
}

/// The values so far.
#[derive(Default)]
struct Gathered {
    bytes: Vec<u8>,
    /// Complete rows, and the number and width of the first.
    rows: u64,
    first: Option<(usize, usize)>,
    /// The line that the next piece may continue, and its values so far.
    open: Option<(usize, usize)>,
    /// A wider type that some value needs. Parsing then restarts with it.
    wider: Option<DType>,
}

impl Parser {
    /// Parses the dump as `self.dtype`, or as the first wider type that holds every value.
    pub fn parse(mut self, source: &Source) -> Result<Dump> {
        loop {
            let mut table = self.table(source)?;
            if let Some(wider) = table.wider {
                self.dtype = wider;
                continue;
            }
            table.close_line()?;
            table.bytes.shrink_to_fit();
            let width = table.first.map_or(0, |(_, width)| width as u64);
            let shape = if width == 1 {
                Shape::from_slice(&[table.rows])
            } else {
                Shape::from_slice(&[table.rows, width])
            };
            return Ok(Dump { shape, dtype: self.dtype, bytes: table.bytes, corner_of: None, doubt: None });
        }
    }

    fn table(&self, source: &Source) -> Result<Gathered> {
        let control = Control::current();
        let mut pieces = Pieces::new(source);
        let mut table = Gathered::default();
        let mut batch = self.next_batch(&mut pieces)?;
        let mut parsed = Vec::new();
        while table.wider.is_none() && !(batch.is_empty() && parsed.is_empty()) {
            control.check()?;
            // While the others parse a batch, one thread gathers the one before and reads the one after.
            let earlier = std::mem::take(&mut parsed);
            let serial = || {
                table.gather(earlier, self.dialect.skipped_columns)?;
                control.attend(|| self.next_batch(&mut pieces))
            };
            let parallel =
                || batch.par_iter().map(|piece| self.parse_piece(piece)).collect_into_vec(&mut parsed);
            batch = rayon::join(serial, parallel).0?;
        }
        Ok(table)
    }

    fn next_batch(&self, pieces: &mut Pieces) -> Result<Vec<TextPiece>> {
        let mut batch = Vec::new();
        while batch.len() < PIECES_A_THREAD * rayon::current_num_threads() {
            let Some(piece) = pieces.next(self.dialect.plain_separators())? else { break };
            batch.push(piece);
        }
        Ok(batch)
    }

    fn parse_piece(&self, piece: &TextPiece) -> ParsedPiece {
        let mut parsed =
            ParsedPiece { bytes: Vec::with_capacity(piece.text.len() / 2), ..ParsedPiece::default() };
        let mut rest = &*piece.text;
        let mut number = piece.line;
        while !rest.is_empty() && parsed.stop.is_none() {
            let has_values = number >= self.first_line;
            let known = parsed.bytes.len();
            if has_values && let Some((count, left)) = self.parse_plain(rest.as_bytes(), &mut parsed.bytes) {
                parsed.lines.push((number, count));
                rest = &rest[rest.len() - left..];
            } else {
                parsed.bytes.truncate(known);
                let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
                let line = line.trim_matches(' ');
                if has_values && is_content(line) {
                    let count = self.parse_line(line, &mut parsed);
                    parsed.lines.push((number, count));
                }
                rest = after;
            }
            number += 1;
        }
        parsed
    }

    /// Parses one line into `parsed`, and returns how many values it added.
    fn parse_line(&self, line: &str, parsed: &mut ParsedPiece) -> usize {
        let Self { dialect, dtype, keeps_integers, .. } = *self;
        let row = dialect.row(line);
        for (count, &text) in row.iter().enumerate() {
            if let Err(refusal) =
                cell::push(text, dialect.decimal_comma, dtype, keeps_integers, &mut parsed.bytes)
            {
                parsed.stop = Some((refusal, text.into()));
                return count;
            }
        }
        row.len()
    }

    /// Parses the first line of `text` on the fast path, if it has only ordinary numbers. Returns their count and the
    /// number of bytes left after that line.
    #[inline(always)]
    fn parse_plain(&self, text: &[u8], out: &mut Vec<u8>) -> Option<(usize, usize)> {
        let separators = self.dialect.plain_separators()?;
        let mut rest = skip_spaces(text);
        let mut count = 0;
        loop {
            rest = &rest[cell::push_plain(rest, self.dtype, out)?..];
            count += 1;
            let is_separated =
                rest.first().is_some_and(|&next| next == separators[0] || next == separators[1]);
            if is_separated {
                rest = skip_spaces(&rest[1..]);
            }
            match rest {
                [] => return Some((count, 0)),
                [b'\n', after @ ..] => return Some((count, after.len())),
                _ if is_separated => {}
                _ => return None,
            }
        }
    }
}

#[inline(always)]
fn skip_spaces(mut text: &[u8]) -> &[u8] {
    while let [b' ', rest @ ..] = text {
        text = rest;
    }
    text
}

impl Gathered {
    fn gather(&mut self, pieces: Vec<ParsedPiece>, label_columns: usize) -> Result<()> {
        for piece in pieces {
            for (number, count) in piece.lines {
                if self.open.is_some_and(|(open, _)| open != number) {
                    self.close_line()?;
                }
                self.open.get_or_insert((number, 0)).1 += count;
            }
            match (piece.stop, self.open) {
                (Some((Refusal::Needs(wider), _)), _) => {
                    self.wider = Some(wider);
                    break;
                }
                (Some((Refusal::NoNumber, text)), Some((line, count))) => {
                    bail!("line {line}, column {}{}", label_columns + count + 1, not_a_number_message(&text));
                }
                _ => self.bytes.extend(piece.bytes),
            }
        }
        Ok(())
    }

    fn close_line(&mut self) -> Result<()> {
        let Some((number, count)) = self.open.take() else { return Ok(()) };
        let (first, width) = *self.first.get_or_insert((number, count));
        if count != width {
            bail!("line {number} has {}, but line {first} has {width}", human::counted(count, "value"));
        }
        self.rows += 1;
        Ok(())
    }
}

/// Returns the end of the message for a cell that is not a number. It follows the line and column.
fn not_a_number_message(text: &str) -> String {
    if text.is_empty() {
        return " is empty".into();
    }
    let more = if text.contains(',') {
        "; its comma may group thousands or mark decimals"
    } else if cell::is_missing(text) {
        "; write nan for a missing value"
    } else {
        ""
    };
    format!(": `{}` is not a number{more}", human::truncate(text, 40))
}
