//! What each type that can be written would cost this tensor.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::codec;
use crate::dtype::{DType, Kind};
use crate::engine::queries::Cost;
use crate::engine::{Answer, Subject};
use crate::human::{self, significant};
use crate::output::model::rows_fit;
use crate::tui::canvas::{Canvas, Cut};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table, fitted};

/// Types that are measured at one time, so that the table fills from the top.
const AT_ONCE: usize = 2;

const COLUMNS: [Column; 9] = [
    Column::text("type", 11, 0),
    Column::number("bits", 4, 4),
    Column::number("size", 8, 6),
    Column::number("rel. err", 8, 1),
    Column::number("SNR dB", 6, 3),
    Column::number("over", 6, 2),
    Column::number("under", 7, 5),
    Column::number("scale", 6, 7),
    Column::number("rescues", 7, 8),
];

fn targets() -> Vec<DType> {
    let is_target = |dtype: &DType| {
        matches!(dtype.kind(), Kind::Native | Kind::Narrow(_) | Kind::Block) && codec::can_encode(*dtype)
    };
    let mut targets: Vec<DType> = DType::ALL.iter().copied().filter(is_target).collect();
    let is_rare = |dtype: &DType| {
        !dtype.is_block() && ![DType::F16, DType::BF16, DType::F8_E4M3, DType::F8_E5M2].contains(dtype)
    };
    targets.sort_by(|a, b| {
        is_rare(a).cmp(&is_rare(b)).then(b.bits_per_weight().total_cmp(&a.bits_per_weight()))
    });
    targets
}

pub fn draw(canvas: &mut Canvas, mut area: Rect, _target: &super::Target, subject: &Subject, cursor: Cursor) {
    let (targets, tensor) = (targets(), &subject.tensor);
    let (mut costs, mut pending) = (Vec::new(), 0);
    for &dtype in &targets {
        let is_asked = pending < AT_ONCE && rows_fit(dtype, tensor.shape());
        costs.push(match is_asked.then(|| canvas.ask(Cost(subject.clone(), dtype))) {
            Some(Answer::Failed(cause)) => return canvas.note(area, &cause.to_string(), theme::BAD),
            Some(Answer::Ready(cost)) => Some(cost),
            _ => None,
        });
        pending += usize::from(is_asked && costs.last().is_some_and(Option::is_none));
    }
    let dtype = targets[cursor.at];
    let detail = match costs[cursor.at].as_deref() {
        _ if !rows_fit(dtype, tensor.shape()) => {
            format!("{dtype} needs rows that are a multiple of {}.", dtype.block_len())
        }
        Some((loss, Some(room))) => format!(
            "{dtype}: {loss}. It could be scaled by 2^{} without overflow, which would rescue {}.",
            room.exponent,
            human::counted(room.rescued, "underflow")
        ),
        Some((loss, None)) if loss.error.differing == 0 => format!("{dtype}: {loss}."),
        Some((loss, None)) => {
            format!("{dtype}: {loss}; the largest error is {}.", significant(loss.error.max_abs, 3))
        }
        None => String::new(),
    };
    canvas.paragraph(area.cut_bottom(2), &detail, theme::DIM);
    let table = Table { columns: &COLUMNS, len: targets.len(), cursor: Some(cursor), sorted: None };
    table.draw(canvas, area, |row, column, width| {
        let dtype = targets[row];
        let count = |count: u64, style| {
            Span::styled(human::magnitude(count).replace(' ', ""), if count > 0 { style } else { theme::DIM })
        };
        Line::from(match (column, costs[row].as_deref()) {
            (0, _) => Span::styled(
                fitted(dtype.name(), width),
                if dtype == tensor.dtype() { theme::KEY } else { theme::PLAIN },
            ),
            (1, _) => significant(dtype.bits_per_weight(), 3).into(),
            (2, _) => human::bytes(dtype.bytes_for(tensor.len())).into(),
            (3, None) => {
                Span::styled(if rows_fit(dtype, tensor.shape()) { "…" } else { "no fit" }, theme::DIM)
            }
            (3, Some((loss, _))) if loss.error.differing == 0 => Span::styled("exact", theme::GOOD),
            (3, Some((loss, _))) => significant(loss.error.rel_l2(), 3).into(),
            (4, Some((loss, _))) if loss.signal_to_noise().is_finite() => {
                format!("{:.1}", loss.signal_to_noise()).into()
            }
            (5, Some((loss, _))) => count(loss.misfits.overflow + loss.misfits.nan, theme::BAD),
            (6, Some((loss, _))) => count(loss.underflow, theme::WARNING),
            (7, Some((_, Some(room)))) => format!("2^{}", room.exponent).into(),
            (8, Some((_, Some(room)))) => count(room.rescued, theme::GOOD),
            _ => "".into(),
        })
    });
}
