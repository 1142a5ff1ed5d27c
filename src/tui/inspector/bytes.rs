//! The stored bytes of the value under the cursor, explained.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span;

use super::grid::exact;
use super::target::Target;
use crate::codec::{Number, blocks};
use crate::dtype::{DType, Kind};
use crate::engine::Subject;
use crate::engine::queries::Bytes;
use crate::human::{self, significant};
use crate::tensor::Stored;
use crate::tui::canvas::{Canvas, Cut, Extent};
use crate::tui::theme;
use crate::tui::widgets::bars::category;

/// Bytes that are shown around a plain value.
const CONTEXT: u64 = 96;

pub fn draw(canvas: &mut Canvas, mut area: Rect, target: &Target, subject: &Subject, at: u64) {
    canvas.report(Extent { rows: 16, columns: 10, len: 0 });
    let line = exact(canvas, target, subject, at);
    canvas.line(area.cut_top(2), line);
    let Some(stored) = subject.tensor.as_stored() else {
        let hint = if target.pair.is_some() { "b shows another side" } else { "R lists the stored parts" };
        return canvas.note(
            area,
            &format!("These values are computed, so they have no bytes of their own; {hint}."),
            theme::DIM,
        );
    };
    let (dtype, (block_len, block_bytes)) = (stored.encoding.dtype, stored.encoding.block());
    let (start, within) = (at / block_len as u64 * block_bytes as u64, (at % block_len as u64) as usize);
    let shown = if dtype.is_block() {
        start..start + block_bytes as u64
    } else {
        start / CONTEXT * CONTEXT..(start / CONTEXT + 1) * CONTEXT
    };
    let Some(bytes) = canvas.answer(area, Bytes(subject.clone(), shown.clone())) else { return };
    let own = (start - shown.start) as usize..((start - shown.start) as usize + block_bytes).min(bytes.len());
    let mut block = bytes[own.clone()].to_vec();
    if stored.encoding.big_endian {
        stored.encoding.swap_bytes(&mut block);
    }
    let styles: Vec<Style> = if dtype.is_block() {
        area = explain_block(canvas, area, dtype, &block, within);
        let fields = blocks::fields(dtype).iter().enumerate();
        fields
            .flat_map(|(at, field)| std::iter::repeat_n(theme::color(category(at)).into(), field.bytes))
            .collect()
    } else {
        area = explain_word(canvas, area, stored, &block, within);
        (0..bytes.len()).map(|at| if own.contains(&at) { theme::CURSOR } else { theme::PLAIN }).collect()
    };
    area.cut_top(1);
    let per_row = if area.width >= 60 { 16 } else { 8 };
    for (row, (bytes, styles)) in bytes.chunks(per_row).zip(styles.chunks(per_row)).enumerate() {
        let mut line = vec![Span::styled(
            format!("{:#010x} ", stored.offset + shown.start + (row * per_row) as u64),
            theme::DIM,
        )];
        line.extend(
            bytes
                .iter()
                .zip(styles)
                .flat_map(|(byte, &style)| [" ".into(), Span::styled(format!("{byte:02x}"), style)]),
        );
        canvas.line(area.cut_top(1), line);
    }
}

fn explain_word(canvas: &mut Canvas, mut area: Rect, stored: &Stored, block: &[u8], within: usize) -> Rect {
    let dtype = stored.encoding.dtype;
    let word = block.iter().rev().fold(0u64, |word, &byte| word << 8 | u64::from(byte));
    let bits = word >> (within as u32 * dtype.bits()) & u64::MAX >> (64 - dtype.bits());
    let field = |from: u32, width: u32| bits >> from & u64::MAX >> (64 - width);
    let float = |exponent_bits, mantissa_bits: u32, bias: i32| {
        let (sign, exponent) = (field(exponent_bits + mantissa_bits, 1), field(mantissa_bits, exponent_bits));
        let fraction = field(0, mantissa_bits) as f64 / 2f64.powi(mantissa_bits as i32);
        let power = match exponent {
            0 => format!("subnormal, so × 2^{}", 1 - bias),
            _ => format!("{exponent} − {bias}, so × 2^{}", exponent as i32 - bias),
        };
        vec![
            (
                "sign",
                exponent_bits + mantissa_bits,
                1,
                if sign == 1 { "negative" } else { "positive" }.into(),
            ),
            ("exponent", mantissa_bits, exponent_bits, power),
            ("mantissa", 0, mantissa_bits, (f64::from(u8::from(exponent > 0)) + fraction).to_string()),
        ]
    };
    let single = |from| Number::Single(f32::from_bits(field(from, 32) as u32)).to_string();
    let fields: Vec<(&str, u32, u32, String)> = match dtype.kind() {
        Kind::Narrow(format) => float(format.exponent_bits, format.mantissa_bits, format.bias),
        Kind::Native if dtype == DType::F32 => float(8, 23, 127),
        Kind::Native => float(11, 52, 1023),
        Kind::PowerOfTwo => vec![("exponent", 0, 8, format!("{bits} − 127"))],
        Kind::Complex => vec![("real", 0, 32, single(0)), ("imaginary", 32, 32, single(32))],
        Kind::Signed => vec![("bits", 0, dtype.bits(), "two's complement".into())],
        _ => vec![("bits", 0, dtype.bits(), String::new())],
    };
    let order = if stored.encoding.big_endian { "big-endian" } else { "little-endian" };
    canvas.line(
        area.cut_top(1),
        vec![Span::styled(dtype.name(), theme::KEY), format!("  {bits:#x}, {order}").into()],
    );
    let widest = fields.iter().map(|field| field.2 as usize).max().unwrap_or(0);
    for (at, (name, from, width, meaning)) in fields.into_iter().enumerate() {
        let digits = format!("{:01$b}", field(from, width), width as usize);
        let digits = Span::styled(format!("{digits:widest$}  "), theme::color(category(at)));
        canvas.line(
            area.cut_top(1),
            vec![Span::styled(format!("{name:10}"), theme::DIM), digits, meaning.into()],
        );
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
    formula.extend(found.offsets.iter().flat_map(|offsets| [" + offset ".into(), number(offsets[group])]));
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
    let field = |(at, field): (usize, &blocks::Field)| {
        (field.name, Span::styled(human::bytes(field.bytes as u64), theme::color(category(at))))
    };
    canvas.figures(area, blocks::fields(dtype).iter().enumerate().map(field))
}

/// `items` in even columns, with one of them marked.
fn listing(canvas: &mut Canvas, mut area: Rect, label: &str, items: Vec<String>, marked: usize) -> Rect {
    const LABEL: usize = 8;
    let width = items.iter().map(String::len).max().unwrap_or(0);
    let per_row = 1 << (usize::from(area.width).saturating_sub(LABEL) / (width + 1)).max(1).ilog2();
    for (row, chunk) in items.chunks(per_row).enumerate() {
        let mut line =
            vec![Span::styled(format!("{:LABEL$}", if row == 0 { label } else { "" }), theme::DIM)];
        let style = |at: usize| if row * per_row + at == marked { theme::CURSOR } else { theme::PLAIN };
        line.extend(
            chunk
                .iter()
                .enumerate()
                .flat_map(|(at, item)| [Span::styled(format!("{item:>width$}"), style(at)), " ".into()]),
        );
        canvas.line(area.cut_top(1), line);
    }
    area
}
