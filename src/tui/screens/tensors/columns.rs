//! The columns of the tensor list: what each shows, and how it sorts.

use std::cmp::Ordering;

use ratatui::text::Span;

use crate::analysis::moments::Moments;
use crate::analysis::survey::Survey;
use crate::checkpoint::Checkpoint;
use crate::display::human::{self, significant};
use crate::format::Entry;
use crate::tui::drawing::theme;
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

    /// Returns this column's statistic from `moments`, or `None` for a column that comes from the header.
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

    /// Returns whether the first sort by it should put the largest first.
    pub fn leads_with_largest(self) -> bool {
        matches!(self, Shape | Size) || self.is_measured()
    }

    /// Sorts `order` by this field. It must start in the order of execution, which ties keep.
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

    pub fn cell(self, checkpoint: &Checkpoint, entry: &Entry, is_tight: bool, width: usize) -> Span<'static> {
        match self {
            Type => Span::styled(fitted(entry.type_name(), width), theme::ACCENT),
            Shape if is_tight => fitted(&human::shape(&entry.shape).replace(' ', ""), width).into(),
            Shape => fitted(&human::shape(&entry.shape), width).into(),
            Size => human::bytes(entry.bytes).into(),
            Offset => Span::styled(format!("{:#x}", entry.offset), theme::DIM),
            File => Span::styled(fitted(&checkpoint.whereabouts(entry), width), theme::DIM),
            // The list draws the name, with its place in the tree.
            Name | Std | Largest | Zeros | NonFinite => "".into(),
        }
    }

    /// Returns the cell of a column that a scan fills.
    pub fn measured_cell(self, found: &Moments) -> Span<'static> {
        match self {
            Zeros => human::percent(found.zeros, found.elements()).into(),
            NonFinite if found.non_finite() > 0 => {
                Span::styled(human::magnitude(found.non_finite()), theme::BAD)
            }
            NonFinite => Span::styled("0", theme::DIM),
            _ => self.measure(found).map(|amount| significant(amount, 3)).unwrap_or_default().into(),
        }
    }
}

/// The column widths that the model's tensors need. They are measured once, so that scrolling does not move columns.
#[derive(Default)]
pub struct Widths {
    dtype: usize,
    shape: usize,
    /// The width of a shape without spaces, such as `576×1536`.
    tight_shape: usize,
    offset: usize,
    file: usize,
}

impl Widths {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let mut widths = Self { dtype: "type".len(), shape: 11, tight_shape: 7, offset: 8, file: 0 };
        for entry in &checkpoint.entries {
            // Counted, not formatted: a model may have hundreds of thousands of tensors.
            let digits: usize =
                entry.shape.iter().map(|dim| dim.checked_ilog10().unwrap_or(0) as usize + 1).sum();
            let separators = entry.shape.len().saturating_sub(1);
            let hex_digits = entry.offset.checked_ilog2().unwrap_or(0) as usize / 4 + 1;
            widths.dtype = widths.dtype.max(entry.type_name().len());
            widths.shape = widths.shape.max(digits + " x ".len() * separators);
            widths.tight_shape = widths.tight_shape.max(digits + separators);
            widths.offset = widths.offset.max("0x".len() + hex_digits);
        }
        if checkpoint.files.len() > 1 {
            widths.file = checkpoint.files.iter().map(|file| file.name.len()).max().unwrap_or(0).max(6);
        }
        widths
    }

    /// Returns whether the model has anything to show under `field`.
    pub fn has(&self, field: TensorField) -> bool {
        field != File || self.file > 0
    }

    /// Returns the columns, indexed by [`TensorField`], for a table `width` characters wide. One of no width is hidden.
    ///
    /// The type, the shape and the size always show. Names get the rest, before any other column does.
    pub fn columns(&self, width: u16, widest_name: usize, statistics: StatisticsColumns) -> [Column; 10] {
        const SIZE: usize = 8;
        /// The width of the `std` and `max |x|` columns, with their gaps.
        const MAIN_STATISTICS: usize = 20;
        const LEAST_NAME: usize = 12;
        let dtype = self.dtype.min(14);
        let reserved = if statistics == StatisticsColumns::AskedFor { MAIN_STATISTICS } else { 0 };
        let room_for_name =
            |shape: usize| usize::from(width).saturating_sub(dtype + shape + SIZE + 3 * 2 + reserved);
        // Dropping `.weight` from a name loses nothing, so that happens before shapes lose their spaces.
        let is_tight = room_for_name(self.shape) + ".weight".len() < widest_name
            || statistics == StatisticsColumns::AskedFor;
        let shape = if is_tight { self.tight_shape.min(20) } else { self.shape };
        let beside_offset = room_for_name(shape).saturating_sub(self.offset + 2);
        let has_offset = beside_offset + ".weight".len() >= widest_name;
        let name =
            widest_name.min(if has_offset { beside_offset } else { room_for_name(shape) }.max(LEAST_NAME));
        // Where room is short, the columns with the highest numbers go first.
        let (stored, scanned) = if statistics == StatisticsColumns::AskedFor { (20, 10) } else { (10, 20) };
        let measured = |heading, width, drop_order: u8| {
            Column::number(
                heading,
                if statistics == StatisticsColumns::None { 0 } else { width },
                scanned + drop_order,
            )
        };
        [
            Column::text("name", name as u16, 0),
            Column::text("type", dtype as u16, 3),
            Column::number("shape", shape as u16, 1),
            Column::number("size", SIZE as u16, 2),
            Column::number("offset", self.offset as u16, stored),
            Column::text("file", self.file.min(32) as u16, stored + 1),
            measured("std", 8, 1),
            measured("max |x|", 8, 2),
            measured("zeros", 7, 3),
            measured("NaN/Inf", 7, 4),
        ]
    }

    /// Returns whether a shape column of this width leaves out the spaces.
    pub fn is_tight(&self, width: usize) -> bool {
        width < self.shape
    }
}

/// Whether the list has columns of statistics.
#[derive(Clone, Copy, PartialEq)]
pub enum StatisticsColumns {
    None,
    /// Another screen has scanned the model, so they show where there is room.
    Known,
    AskedFor,
}
