//! The stored bytes of the value under the cursor, explained.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span;

use super::grid::exact;
use super::target::Target;
use crate::codec::{Number, blocks};
use crate::display::human::{self, significant};
use crate::dtype::{DType, Kind};
use crate::engine::Subject;
use crate::engine::queries::Bytes;
use crate::tensor::Stored;
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::widgets::bars::category;

/// The number of bytes in the hex dump around a value of a type without blocks.
const CONTEXT: u64 = 96;

pub fn draw(canvas: &mut Canvas, mut area: Rect, target: &Target, subject: &Subject, at: u64) {
    canvas.report(PaneSize { rows: 16, columns: 10, ..PaneSize::default() });
    let line = exact(canvas, target, subject, at);
    canvas.line(area.cut_top(2), line);
    let Some((stored, position)) = subject.tensor.locate(at) else {
        // The location of a piece of a distributed tensor is known only after its value has been read.
        if target.entry.boxes().is_some() && target.pair.is_none() {
            return;
        }
        let hint = if target.pair.is_some() { "b shows another side" } else { "R lists the stored parts" };
        let note = format!("These values are computed, so they have no bytes of their own; {hint}.");
        return canvas.note(area, &note, theme::DIM);
    };
    if let Some((rank, file)) = target.checkpoint.rank_file(&stored.source) {
        let holder =
            vec![Span::styled(format!("rank {rank}"), theme::KEY), format!(", in {}", file.name).into()];
        canvas.line(Rect { y: area.y - 1, height: area.height.min(1), ..area }, holder);
    }
    let dtype = stored.encoding.dtype;
    let (block_len, block_bytes) = stored.encoding.block();
    let start = position / block_len as u64 * block_bytes as u64;
    let within = (position % block_len as u64) as usize;
    let shown = if dtype.is_block() {
        start..start + block_bytes as u64
    } else {
        start / CONTEXT * CONTEXT..(start / CONTEXT + 1) * CONTEXT
    };
    let Some(bytes) = canvas.answer(area, Bytes { subject: subject.clone(), at, range: shown.clone() })
    else {
        return;
    };

    let own_start = (start - shown.start) as usize;
    let own = own_start..(own_start + block_bytes).min(bytes.len());
    let mut block = bytes[own.clone()].to_vec();
    if stored.encoding.big_endian {
        stored.encoding.swap_bytes(&mut block);
    }
    let styles: Vec<Style> = if dtype.is_block() {
        area = explain_block(canvas, area, dtype, &block, within);
        colours_of_fields(dtype)
    } else {
        area = explain_word(canvas, area, stored, &block, within);
        (0..bytes.len()).map(|at| if own.contains(&at) { theme::CURSOR } else { theme::PLAIN }).collect()
    };
    area.cut_top(1);
    hex_dump(canvas, area, stored.offset + shown.start, &bytes, &styles);
}

/// Returns a style for each byte of a block, coloured by the field that the byte belongs to.
fn colours_of_fields(dtype: DType) -> Vec<Style> {
    let mut styles = Vec::new();
    for (at, field) in blocks::fields(dtype).iter().enumerate() {
        styles.resize(styles.len() + field.bytes, theme::color(category(at)).into());
    }
    styles
}

fn hex_dump(canvas: &mut Canvas, mut area: Rect, offset: u64, bytes: &[u8], styles: &[Style]) {
    let per_row = if area.width >= 60 { 16 } else { 8 };
    for (row, (bytes, styles)) in bytes.chunks(per_row).zip(styles.chunks(per_row)).enumerate() {
        let address = offset + (row * per_row) as u64;
        let mut line = vec![Span::styled(format!("{address:#010x} "), theme::DIM)];
        for (byte, &style) in bytes.iter().zip(styles) {
            line.extend([" ".into(), Span::styled(format!("{byte:02x}"), style)]);
        }
        canvas.line(area.cut_top(1), line);
    }
}

/// Some of the bits of a plain value, and what they mean.
struct BitField {
    name: &'static str,
    value: u64,
    width: u32,
    meaning: String,
}

/// Returns `width` bits of `word`, starting at bit `from`.
fn bits_of(word: u64, from: u32, width: u32) -> u64 {
    (word >> from) & (u64::MAX >> (64 - width))
}

fn bit_fields(dtype: DType, bits: u64) -> Vec<BitField> {
    let whole = |name, meaning| vec![BitField { name, value: bits, width: dtype.bits(), meaning }];
    let half = |name, from| {
        let value = bits_of(bits, from, 32);
        let meaning = Number::Single(f32::from_bits(value as u32)).to_string();
        BitField { name, value, width: 32, meaning }
    };
    match dtype.kind() {
        Kind::Narrow(format) if format.nan_code() == Some(bits as u32) => whole("bits", "NaN".into()),
        Kind::Narrow(format) if bits as u32 & !format.sign_bit() > format.max_code() => {
            let is_infinite = bits_of(bits, 0, format.mantissa_bits) == 0;
            whole("bits", if is_infinite { "infinity" } else { "NaN" }.into())
        }
        Kind::Native if let Some(name) = non_finite_name(dtype, bits) => whole("bits", name.into()),
        Kind::Narrow(format) => float_fields(bits, format.exponent_bits, format.mantissa_bits, format.bias),
        Kind::Native if dtype == DType::F32 => float_fields(bits, 8, 23, 127),
        Kind::Native => float_fields(bits, 11, 52, 1023),
        Kind::PowerOfTwo => whole("exponent", format!("{bits} − 127")),
        Kind::Complex => vec![half("real", 0), half("imaginary", 32)],
        Kind::Signed => whole("bits", "two's complement".into()),
        _ => whole("bits", String::new()),
    }
}

/// Returns what the bits of an F32 or F64 stand for, unless that is a finite number.
fn non_finite_name(dtype: DType, bits: u64) -> Option<&'static str> {
    let value = if dtype == DType::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
    (!value.is_finite()).then_some(if value.is_nan() { "NaN" } else { "infinity" })
}

fn float_fields(bits: u64, exponent_bits: u32, mantissa_bits: u32, bias: i32) -> Vec<BitField> {
    let sign = bits_of(bits, exponent_bits + mantissa_bits, 1);
    let exponent = bits_of(bits, mantissa_bits, exponent_bits);
    let mantissa = bits_of(bits, 0, mantissa_bits);
    let fraction = mantissa as f64 / 2f64.powi(mantissa_bits as i32);
    let (power, significand) = if exponent == 0 {
        (format!("subnormal, so × 2^{}", 1 - bias), fraction)
    } else {
        (format!("{exponent} − {bias}, so × 2^{}", exponent as i32 - bias), 1.0 + fraction)
    };
    let side = if sign == 1 { "negative" } else { "positive" };
    vec![
        BitField { name: "sign", value: sign, width: 1, meaning: side.into() },
        BitField { name: "exponent", value: exponent, width: exponent_bits, meaning: power },
        BitField {
            name: "mantissa",
            value: mantissa,
            width: mantissa_bits,
            meaning: significand.to_string(),
        },
    ]
}

fn explain_word(canvas: &mut Canvas, mut area: Rect, stored: &Stored, block: &[u8], within: usize) -> Rect {
    let dtype = stored.encoding.dtype;
    let word = block.iter().rev().fold(0u64, |word, &byte| word << 8 | u64::from(byte));
    let bits = bits_of(word, within as u32 * dtype.bits(), dtype.bits());
    let order = if stored.encoding.big_endian { "big-endian" } else { "little-endian" };
    let heading = vec![Span::styled(dtype.name(), theme::KEY), format!("  {bits:#x}, {order}").into()];
    canvas.line(area.cut_top(1), heading);

    let fields = bit_fields(dtype, bits);
    let widest = fields.iter().map(|field| field.width as usize).max().unwrap_or(0);
    for (at, field) in fields.into_iter().enumerate() {
        let digits = format!("{:01$b}", field.value, field.width as usize);
        let line = vec![
            Span::styled(format!("{:10}", field.name), theme::DIM),
            Span::styled(format!("{digits:widest$}  "), theme::color(category(at))),
            field.meaning.into(),
        ];
        canvas.line(area.cut_top(1), line);
    }
    area
}

fn explain_block(canvas: &mut Canvas, mut area: Rect, dtype: DType, block: &[u8], within: usize) -> Rect {
    let found = blocks::explain(dtype, block);
    let group = within / found.group;
    let number = |value: f32| {
        Span::styled(
            Number::Single(value).to_string(),
            if value.is_finite() { theme::STRONG } else { theme::BAD },
        )
    };
    let mut formula = vec![
        "= scale ".into(),
        number(found.scales[group]),
        " × code ".into(),
        Span::styled(found.codes[within].to_string(), theme::STRONG),
    ];
    if let Some(offsets) = &found.offsets {
        formula.extend([" + offset ".into(), number(offsets[group])]);
    }
    // Takes the blank row under the value, which the formula continues.
    area.y -= 1;
    area.height += 1;
    canvas.line(area.cut_top(2), formula);
    let place =
        format!("  value {within} of {}, in group {group} of {}", dtype.block_len(), found.scales.len());
    canvas.line(area.cut_top(1), vec![Span::styled(dtype.name(), theme::KEY), place.into()]);
    let figures =
        |values: &[f32]| values.iter().map(|&value| significant(value.into(), 3)).collect::<Vec<_>>();
    let codes = found.codes[group * found.group..][..found.group].iter().map(i8::to_string).collect();
    area = listing(canvas, area, "codes", codes, within % found.group);
    area = listing(canvas, area, "scales", figures(&found.scales), group);
    if let Some(offsets) = &found.offsets {
        area = listing(canvas, area, "offsets", figures(offsets), group);
    }
    area.cut_top(1);
    let field = |(at, field): (usize, &blocks::BlockField)| {
        (field.name, Span::styled(human::bytes(field.bytes as u64), theme::color(category(at))))
    };
    canvas.figures(area, blocks::fields(dtype).iter().enumerate().map(field))
}

/// Draws `items` in even columns, and highlights the one at index `marked`. Returns the rest of `area`.
fn listing(canvas: &mut Canvas, mut area: Rect, label: &str, items: Vec<String>, marked: usize) -> Rect {
    const LABEL: usize = 8;
    let width = items.iter().map(String::len).max().unwrap_or(0);
    let fit = (usize::from(area.width).saturating_sub(LABEL) / (width + 1)).max(1);
    // Use a power of two, so that rows line up with the groups of a block.
    let per_row = 1 << fit.ilog2();
    for (row, chunk) in items.chunks(per_row).enumerate() {
        let mut line =
            vec![Span::styled(format!("{:LABEL$}", if row == 0 { label } else { "" }), theme::DIM)];
        for (at, item) in chunk.iter().enumerate() {
            let style = if row * per_row + at == marked { theme::CURSOR } else { theme::PLAIN };
            line.extend([Span::styled(format!("{item:>width$}"), style), " ".into()]);
        }
        canvas.line(area.cut_top(1), line);
    }
    area
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_not_finite_is_not_explained_as_a_power_of_two() {
        let meaning = |dtype, bits| bit_fields(dtype, bits).pop().unwrap().meaning;
        assert_eq!(meaning(DType::F32, f32::NEG_INFINITY.to_bits().into()), "infinity");
        assert_eq!(meaning(DType::F16, half::f16::INFINITY.to_bits().into()), "infinity");
        assert_eq!(meaning(DType::BF16, half::bf16::NAN.to_bits().into()), "NaN");
        assert_eq!(meaning(DType::F16, half::f16::from_f32(-1.5).to_bits().into()), "1.5");
    }
}
