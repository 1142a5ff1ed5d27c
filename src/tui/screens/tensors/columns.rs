//! The columns of the tensor list: what each shows, and how it sorts.

use std::cmp::Ordering;

use ratatui::text::Span;

use crate::analysis::moments::Moments;
use crate::analysis::survey::Survey;
use crate::checkpoint::Checkpoint;
use crate::format::Entry;
use crate::human::{self, significant};
use crate::tui::theme;
use crate::tui::widgets::table::{Column, fitted};

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum TensorField {
    #[default]
    Name,
    Type,
    Shape,
    Size,
    Offset,
    File,
    Std,
    Largest,
    Zeros,
    NonFinite,
}

use TensorField::*;

impl TensorField {
    pub const ALL: [Self; 10] = [Name, Type, Shape, Size, Offset, File, Std, Largest, Zeros, NonFinite];

    /// Of the columns that a scan fills.
    pub fn measure(self, moments: &Moments) -> Option<f64> {
        match self {
            Std => Some(moments.std),
            Largest => Some(moments.largest_magnitude()),
            Zeros => Some(moments.zeros as f64 / moments.elements().max(1) as f64),
            NonFinite => Some(moments.non_finite() as f64),
            Name | Type | Shape | Size | Offset | File => None,
        }
    }

    pub fn is_measured(self) -> bool {
        matches!(self, Std | Largest | Zeros | NonFinite)
    }

    /// Whether the first sort by it should put the largest first.
    pub fn leads_with_largest(self) -> bool {
        matches!(self, Shape | Size) || self.is_measured()
    }

    /// Sorts entries that are in the order of their names, which ties keep.
    pub fn sort(
        self,
        order: &mut [usize],
        is_reversed: bool,
        checkpoint: &Checkpoint,
        survey: Option<&Survey>,
    ) {
        if self == Name {
            if is_reversed {
                order.reverse();
            }
            return;
        }
        // Read once: a scan goes on filling in results, and a sort may panic if its keys change.
        let mut measures = Vec::new();
        if self.is_measured() {
            let measure = |entry| self.measure(&survey?.get(entry)?.moments);
            measures.extend((0..checkpoint.entries.len()).map(|entry| measure(entry).unwrap_or(-1.0)));
        }
        let compare = |a: usize, b: usize| {
            let (first, second) = (&checkpoint.entries[a], &checkpoint.entries[b]);
            match self {
                Name => Ordering::Equal,
                Type => first.type_name().cmp(second.type_name()),
                Shape => first.elements().cmp(&second.elements()).then(first.shape.cmp(&second.shape)),
                Size => first.bytes.cmp(&second.bytes),
                Offset => (first.file, first.offset).cmp(&(second.file, second.offset)),
                File => first.file.cmp(&second.file),
                Std | Largest | Zeros | NonFinite => measures[a].total_cmp(&measures[b]),
            }
        };
        order.sort_by(|&a, &b| if is_reversed { compare(b, a) } else { compare(a, b) });
    }

    pub fn cell(
        self,
        checkpoint: &Checkpoint,
        entry: &Entry,
        moments: Option<&Moments>,
        width: usize,
    ) -> Span<'static> {
        match (self, moments) {
            (Type, _) => Span::styled(fitted(entry.type_name(), width), theme::ACCENT),
            (Shape, _) => fitted(&human::shape(&entry.shape), width).into(),
            (Size, _) => human::bytes(entry.bytes).into(),
            (Offset, _) => Span::styled(format!("{:#x}", entry.offset), theme::DIM),
            (File, _) => Span::styled(fitted(&checkpoint.files[entry.file as usize].name, width), theme::DIM),
            (Zeros, Some(found)) => human::percent(found.zeros, found.elements()).into(),
            (NonFinite, Some(found)) => Span::styled(
                human::magnitude(found.non_finite()),
                if found.non_finite() > 0 { theme::BAD } else { theme::DIM },
            ),
            (Std | Largest, Some(found)) => significant(self.measure(found).unwrap_or(0.0), 3).into(),
            // The list draws the name, with its place in the tree.
            (Name, _) | (Std | Largest | Zeros | NonFinite, None) => "".into(),
        }
    }
}

/// The widths that the header calls for. They are measured once, so that scrolling does not move columns.
#[derive(Default)]
pub struct Widths {
    dtype: usize,
    shape: usize,
    offset: usize,
    file: usize,
}

impl Widths {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let mut widths = Self { dtype: 5, shape: 11, offset: 8, file: 0 };
        for entry in &checkpoint.entries {
            // Counted, not formatted: a model may have hundreds of thousands of tensors.
            let digits: usize =
                entry.shape.iter().map(|dim| dim.checked_ilog10().unwrap_or(0) as usize + 1).sum();
            let separators = " x ".len() * entry.shape.len().saturating_sub(1);
            let hex_digits = entry.offset.checked_ilog2().unwrap_or(0) as usize / 4 + 1;
            widths.dtype = widths.dtype.max(entry.type_name().len());
            widths.shape = widths.shape.max(digits + separators);
            widths.offset = widths.offset.max("0x".len() + hex_digits);
        }
        if checkpoint.files.len() > 1 {
            widths.file = checkpoint.files.iter().map(|file| file.name.len()).max().unwrap_or(0).max(6);
        }
        widths
    }

    /// Whether the model has anything to show under `field`.
    pub fn has(&self, field: TensorField) -> bool {
        field != File || self.file > 0
    }

    /// By [`TensorField`]. A column of no width is not shown.
    pub fn columns(&self, name: u16, is_scanned: bool, statistics_first: bool) -> [Column; 10] {
        // Where room is short, the columns with the highest numbers go first.
        let (stored, scanned) = if statistics_first { (10, 0) } else { (0, 10) };
        let measured = |heading, width, dispensable: u8| {
            Column::number(heading, if is_scanned { width } else { 0 }, scanned + dispensable)
        };
        [
            Column::text("name", name, 0),
            Column::text("dtype", self.dtype.min(18) as u16, 4),
            Column::number("shape", self.shape.min(24) as u16, stored + 5),
            Column::number("size", 8, stored + 6),
            Column::number("offset", self.offset as u16, stored + 7),
            Column::text("file", self.file.min(32) as u16, stored + 8),
            measured("std", 8, 1),
            measured("max |x|", 9, 2),
            measured("zeros", 7, 3),
            measured("NaN/Inf", 9, 5),
        ]
    }
}
