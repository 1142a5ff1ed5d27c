//! What each type that can be written would cost this tensor.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::Target;
use crate::analysis::moments::moments;
use crate::analysis::rounding::{Guidance, Headroom, Loss, Rounding, headroom};
use crate::codec;
use crate::compute::control::Control;
use crate::display::human::{self, significant};
use crate::dtype::{DType, Kind};
use crate::engine::queries::verified;
use crate::engine::{Answer, Query, Subject};
use crate::error::Result;
use crate::importance::Importance;
use crate::tensor::Tensor;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table};

/// How many types are measured at once. It is small so that the table fills from the top.
const AT_ONCE: usize = 2;

/// The types that models are published in, from the widest.
#[rustfmt::skip]
const USUAL: [DType; 10] = {
    use DType::*;
    [F16, BF16, Q8_0, F8_E4M3, Q6_K, Q5_K, Q4_K, IQ4_XS, Q3_K, Q2_K]
};
/// The types that replace the usual K types when rows are not a multiple of the K block size.
const SHORT_BLOCKS: [DType; 4] = [DType::Q5_1, DType::Q5_0, DType::IQ4_NL, DType::Q4_0];

/// The rows that the table needs before any are spent on the note below it.
const LEAST_TABLE_ROWS: u16 = 5;
const NOTE_ROWS: u16 = 3;

/// The query for the error of rounding a tensor to a type.
struct CostQuery {
    subject: Subject,
    dtype: DType,
    /// The tensor's importance weights, after the id of the matrix file that they come from.
    importance: Option<(u64, Importance)>,
}

struct Cost {
    loss: Loss,
    headroom: Option<Headroom>,
}

impl Hash for CostQuery {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.subject, self.dtype, self.importance.as_ref().map(|(matrix, _)| matrix)).hash(state);
    }
}

impl Query for CostQuery {
    type Answer = Cost;

    fn answer(&self, control: &Control) -> Result<Cost> {
        let mut rounding = Rounding::to(self.dtype);
        if let Some((_, importance)) = &self.importance {
            rounding.guidance = Guidance::Measured(importance.clone());
        }
        verified(&self.subject.tensor, control, |tensor| {
            let loss = rounding.measure(tensor, control)?;
            if !matches!(self.dtype.kind(), Kind::Narrow(_)) {
                return Ok(Cost { loss, headroom: None });
            }
            let quiet = control.quiet();
            Ok(Cost {
                loss,
                headroom: headroom(tensor, &moments(tensor, &quiet)?, self.dtype, &loss, &quiet)?,
            })
        })
    }
}

/// The parts of the table, in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TableSection {
    Usual,
    OtherBlocks,
    OtherFloats,
    /// The tensor's rows are not whole blocks.
    Unfit,
}

struct PrecisionRow {
    dtype: DType,
    group: TableSection,
    cost: Option<Arc<Cost>>,
}

#[derive(Clone, Copy)]
enum PrecisionColumn {
    Type,
    Bits,
    Size,
    Weighted,
    Relative,
    SignalToNoise,
    Overflow,
    Underflow,
    Scale,
    Rescues,
}

const COLUMNS: [(PrecisionColumn, Column); 10] = [
    (PrecisionColumn::Type, Column::text("type", 14, 0)),
    (PrecisionColumn::Bits, Column::number("bits", 4, 3)),
    (PrecisionColumn::Size, Column::number("size", 8, 5)),
    (PrecisionColumn::Weighted, Column::number("weighted ▲", 10, 1)),
    (PrecisionColumn::Relative, Column::number("rel. err", 8, 2)),
    (PrecisionColumn::SignalToNoise, Column::number("SNR dB", 6, 7)),
    (PrecisionColumn::Overflow, Column::number("over", 6, 4)),
    (PrecisionColumn::Underflow, Column::number("under", 7, 6)),
    (PrecisionColumn::Scale, Column::number("scale", 6, 8)),
    (PrecisionColumn::Rescues, Column::number("rescues", 7, 9)),
];

pub fn draw(canvas: &mut Canvas, mut area: Rect, target: &Target, subject: &Subject, cursor: Cursor) {
    let tensor = &subject.tensor;
    let importance = target.importance.and_then(|matrix| {
        let importance = matrix.lookup(target.checkpoint).of(&target.entry.name, tensor.shape())?;
        Some((matrix.file().id, importance))
    });
    let mut rows = rows(tensor);
    if let Err(cause) = measure(canvas, &mut rows, subject, &importance) {
        return canvas.note(area, &cause.to_string(), theme::BAD);
    }
    if importance.is_some() {
        // Rows that are still being measured wait at the end of their group.
        let error = |row: &PrecisionRow| {
            row.cost.as_ref().and_then(|cost| cost.loss.weighted_rel_l2()).unwrap_or(f64::INFINITY)
        };
        rows.sort_by(|a, b| a.group.cmp(&b.group).then(error(a).total_cmp(&error(b))));
    }
    if area.height >= LEAST_TABLE_ROWS + NOTE_ROWS {
        let mut note = area.cut_bottom(NOTE_ROWS);
        canvas.note(note.cut_bottom(1), &weighting(target, importance.is_some()), theme::DIM);
        canvas.note(note, &rows.get(cursor.at).map(detail).unwrap_or_default(), theme::PLAIN);
    }
    let is_shown = |(figure, _): &(PrecisionColumn, Column)| {
        importance.is_some() || !matches!(figure, PrecisionColumn::Weighted)
    };
    let (figures, columns): (Vec<PrecisionColumn>, Vec<Column>) =
        COLUMNS.into_iter().filter(is_shown).unzip();
    let table = Table { columns: &columns, len: rows.len(), cursor: Some(cursor), sorted: None };
    table.draw(canvas, area, |row, column, _| Line::from(cell(&rows[row], figures[column], tensor)));
}

fn rows(tensor: &Tensor) -> Vec<PrecisionRow> {
    let has_short_rows = !DType::Q4_K.fits_rows(tensor.shape());
    let mut rows = Vec::new();
    for &dtype in DType::ALL.iter().filter(|&&dtype| codec::can_encode(dtype)) {
        let is_usual = USUAL.contains(&dtype) || (has_short_rows && SHORT_BLOCKS.contains(&dtype));
        let group = match dtype.kind() {
            _ if !dtype.fits_rows(tensor.shape()) => TableSection::Unfit,
            _ if is_usual => TableSection::Usual,
            Kind::Block => TableSection::OtherBlocks,
            Kind::Native | Kind::Narrow(_) => TableSection::OtherFloats,
            Kind::Bool | Kind::Signed | Kind::Unsigned | Kind::PowerOfTwo | Kind::Complex => continue,
        };
        rows.push(PrecisionRow { dtype, group, cost: None });
    }
    rows.sort_by(|a, b| {
        a.group.cmp(&b.group).then(b.dtype.bits_per_weight().total_cmp(&a.dtype.bits_per_weight()))
    });
    rows
}

/// Fills in the costs that are known, and asks for the next few.
fn measure(
    canvas: &mut Canvas,
    rows: &mut [PrecisionRow],
    subject: &Subject,
    importance: &Option<(u64, Importance)>,
) -> Result<()> {
    let mut pending = 0;
    for row in rows.iter_mut().filter(|row| row.group != TableSection::Unfit) {
        match canvas.ask(CostQuery {
            subject: subject.clone(),
            dtype: row.dtype,
            importance: importance.clone(),
        }) {
            Answer::Ready(cost) => row.cost = Some(cost),
            Answer::Failed(cause) => return Err(cause),
            _ => pending += 1,
        }
        if pending == AT_ONCE {
            break;
        }
    }
    Ok(())
}

fn weighting(target: &Target, is_covered: bool) -> String {
    match target.importance {
        Some(matrix) if is_covered => format!("Weighted by {}.", matrix.file().title),
        Some(matrix) => format!("This tensor is not in {}.", matrix.file().title),
        None if target.pair.is_some() => String::new(),
        None => "Press I to weigh errors by an importance matrix.".into(),
    }
}

fn detail(row: &PrecisionRow) -> String {
    let dtype = row.dtype;
    if row.group == TableSection::Unfit {
        return format!("{dtype} needs rows that are a multiple of {}.", dtype.block_len());
    }
    let Some(Cost { loss, headroom }) = row.cost.as_deref() else { return String::new() };
    match headroom {
        Some(Headroom { exponent, rescued: 0 }) => {
            format!("{dtype}: {loss}. It could be scaled by 2^{exponent} without overflow.")
        }
        Some(room) => format!(
            "{dtype}: {loss}. It could be scaled by 2^{} without overflow, which would rescue {}.",
            room.exponent,
            human::counted(room.rescued, "underflow")
        ),
        None if loss.error.differing == 0 => format!("{dtype}: {loss}."),
        None => format!("{dtype}: {loss}; the largest error is {}.", significant(loss.error.max_abs, 3)),
    }
}

fn cell(row: &PrecisionRow, figure: PrecisionColumn, tensor: &Tensor) -> Span<'static> {
    let dtype = row.dtype;
    let style = if row.group == TableSection::Usual { theme::PLAIN } else { theme::DIM };
    match (figure, row.cost.as_deref()) {
        (PrecisionColumn::Type, _) => {
            Span::styled(dtype.name(), if dtype == tensor.dtype() { theme::KEY } else { style })
        }
        (PrecisionColumn::Bits, _) => Span::styled(significant(dtype.bits_per_weight(), 3), style),
        (PrecisionColumn::Size, _) => Span::styled(human::bytes(dtype.bytes_for(tensor.len())), style),
        (PrecisionColumn::Weighted | PrecisionColumn::Relative, None) => {
            Span::styled(if row.group == TableSection::Unfit { "no fit" } else { "…" }, theme::DIM)
        }
        (_, None) => Span::default(),
        (_, Some(cost)) => measured_cell(cost, figure, style).unwrap_or_default(),
    }
}

fn measured_cell(
    Cost { loss, headroom }: &Cost,
    figure: PrecisionColumn,
    style: Style,
) -> Option<Span<'static>> {
    let error = |error: f64| {
        if loss.error.differing == 0 {
            Span::styled("exact", theme::GOOD)
        } else {
            Span::styled(significant(error, 3), style)
        }
    };
    let count = |count: u64, style: Style| {
        Span::styled(human::magnitude(count).replace(' ', ""), if count > 0 { style } else { theme::DIM })
    };
    Some(match figure {
        PrecisionColumn::Type | PrecisionColumn::Bits | PrecisionColumn::Size => return None,
        PrecisionColumn::Weighted => error(loss.weighted_rel_l2()?),
        PrecisionColumn::Relative => error(loss.error.rel_l2()),
        PrecisionColumn::SignalToNoise => {
            let decibels = Some(loss.signal_to_noise()).filter(|decibels| decibels.is_finite())?;
            Span::styled(format!("{decibels:.1}"), style)
        }
        PrecisionColumn::Overflow => count(loss.misfits.overflow + loss.misfits.nan, theme::BAD),
        PrecisionColumn::Underflow => count(loss.underflow, theme::WARNING),
        PrecisionColumn::Scale => Span::styled(format!("2^{}", headroom.as_ref()?.exponent), style),
        PrecisionColumn::Rescues => count(headroom.as_ref()?.rescued, theme::GOOD),
    })
}
