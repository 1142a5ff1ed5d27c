//! One cell of a text dump, as a number.

use std::borrow::Cow;

use super::decimal;
use crate::dtype::DType;

pub(super) const SPREADSHEET_ERRORS: [&str; 9] =
    ["#DIV/0!", "#N/A", "#NUM!", "#VALUE!", "#REF!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!"];
/// What R, pandas, databases and people write for a value that they lack.
const MISSING: [&str; 14] = [
    "na",
    "n/a",
    "n.a.",
    "<na>",
    "nat",
    "null",
    "none",
    "nil",
    "missing",
    "undefined",
    "\\n",
    "-",
    "--",
    "?",
];
/// The magnitude from which F32 cannot represent every integer.
const FIRST_GAP: f32 = (1 << f32::MANTISSA_DIGITS) as f32;

pub(super) enum Refusal {
    NoNumber,
    /// The cell is a number, but it needs this wider type.
    Needs(DType),
}

/// Rewrites a cell in the form that Rust's number parser accepts, such as `0.5` for `0.5f` or `1` for `True`.
fn normalized(cell: &str, decimal_comma: bool) -> Cow<'_, str> {
    if !decimal_comma && cell.is_ascii() && cell.ends_with(|c: char| c.is_ascii_digit()) {
        return cell.into();
    }
    let mut text = cell.to_lowercase().replace('\u{2212}', "-");
    if decimal_comma {
        text = text.replace(',', ".");
    }
    match &*text {
        "true" => "1".into(),
        "false" => "0".into(),
        "nan(ind)" | "-nan(ind)" => "nan".into(),
        // A C literal, such as 0.5f.
        _ if text.contains('.') && text.ends_with('f') => text[..text.len() - 1].to_owned().into(),
        _ => text.into(),
    }
}

pub(super) fn is_number(cell: &str) -> bool {
    let text = normalized(cell, true);
    text.parse::<f64>().is_ok() || complex(&text).is_some()
}

pub(super) fn is_missing(cell: &str) -> bool {
    MISSING.iter().chain(&SPREADSHEET_ERRORS).any(|word| cell.eq_ignore_ascii_case(word))
}

/// Returns whether `cell` is a number or a marker for a missing one, as opposed to a title or label.
pub(super) fn is_value(cell: &str) -> bool {
    is_number(cell) || is_missing(cell)
}

fn complex(text: &str) -> Option<[f32; 2]> {
    let parts = text.trim_matches(['(', ')']).strip_suffix('j')?;
    let (at, _) = parts.rmatch_indices(['+', '-']).find(|&(at, _)| at > 0 && !parts[..at].ends_with('e'))?;
    Some([parts[..at].parse().ok()?, parts[at..].parse().ok()?])
}

/// Appends the number that `text` starts with, and returns the length of its text. After `None`, the caller must
/// discard anything that was appended and use [`push`].
#[inline(always)]
pub(super) fn push_plain(text: &[u8], dtype: DType, out: &mut Vec<u8>) -> Option<usize> {
    match dtype {
        DType::F32 => {
            let (value, len) = decimal::leading_single(text)?;
            out.extend(value.to_le_bytes());
            (value.abs() < FIRST_GAP || value.is_finite() && text[..len].contains(&b'.')).then_some(len)
        }
        DType::F64 => {
            let (value, len) = decimal::leading_double(text)?;
            out.extend(value.to_le_bytes());
            Some(len)
        }
        _ => None,
    }
}

/// Appends the cell as `dtype`, or fails with the type that it needs. Types only widen in the order F32, I64, U64,
/// F64, C64, so retries end.
pub(super) fn push(
    cell: &str,
    decimal_comma: bool,
    dtype: DType,
    keep_integers: bool,
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    let text = normalized(cell, decimal_comma);
    let unparsed = || if complex(&text).is_some() { Refusal::Needs(DType::C64) } else { Refusal::NoNumber };
    match dtype {
        DType::F32 => {
            let value: f32 = text.parse().map_err(|_| unparsed())?;
            if value.is_infinite() && text.parse().is_ok_and(f64::is_finite) {
                return Err(Refusal::Needs(DType::F64));
            }
            if keep_integers
                && value.abs() >= FIRST_GAP
                && text.parse().is_ok_and(|whole: i128| whole != value as i128)
            {
                return Err(Refusal::Needs(DType::I64));
            }
            out.extend(value.to_le_bytes());
        }
        DType::I64 => out.extend(text.parse::<i64>().map_err(|_| Refusal::Needs(DType::U64))?.to_le_bytes()),
        DType::U64 => out.extend(text.parse::<u64>().map_err(|_| Refusal::Needs(DType::F64))?.to_le_bytes()),
        DType::F64 => out.extend(text.parse::<f64>().map_err(|_| unparsed())?.to_le_bytes()),
        _ => {
            let parts =
                complex(&text).or_else(|| Some([text.parse().ok()?, 0.0])).ok_or(Refusal::NoNumber)?;
            out.extend(parts.iter().flat_map(|part| part.to_le_bytes()));
        }
    }
    Ok(())
}
