//! The heatmap: which part of a matrix is in view, and which elements each character covers.

mod export;
mod sheet;
mod view;

use std::ops::Range;
use std::sync::Arc;

use ratatui::layout::Rect;

pub use export::ImageRequest;
use export::PictureContent;
use sheet::SheetView;

use super::axes::{AxisKind, AxisLabels};
use super::sheet::in_other_slice;
use super::target::{SIDES, Target};
use crate::analysis::filters::Kernels;
use crate::analysis::heatmap::{Bands, Pooling};
use crate::analysis::spectrum::as_matrix;
use crate::display::human;
use crate::engine::Subject;
use crate::engine::queries::{HeatmapQuery, MatrixBlock};
use crate::format::metadata::Array;
use crate::tui::drawing::canvas::{Canvas, PaneSize};
use crate::tui::events::action::{Action, Motion, cycled};
use crate::tui::widgets::cursor::window;

/// At the closest zoom an element is one character high and two wide, which is about square.
const ELEMENT_HEIGHT: usize = 1;
const ELEMENT_WIDTH: usize = 2;
/// From this many elements in a cell on, their signs are noise, and their RMS shows rows, columns and heads better.
const LEAST_FOR_RMS: u64 = 4;

#[derive(Default)]
pub struct HeatmapView {
    /// The pooling that the user chose. With `None`, a convolution shows its filters and a matrix a default for its
    /// size.
    pooling: Option<Pooling>,
    /// Whether the colours reach to the largest cell or filter, and not just to the typical ones.
    is_stretched: bool,
    sheet: SheetView,
    /// The zoom level. Each step halves the number of rows and columns in view.
    zoom: u32,
    origin: (u64, u64),
}

/// Returns the numbers of rows and columns in one slice. A convolution is one slice, with a row for each filter.
fn plane(subject: &Subject) -> (u64, u64) {
    match (subject.tensor.shape(), as_matrix(&subject.tensor).shape()) {
        (&[_, .., rows, columns], &[_, width]) if width == columns && rows > 1 => (rows, columns),
        (_, matrix) => (matrix[0], matrix[1]),
    }
}

/// Returns what the rows and the columns of a slice count.
fn meanings(subject: &Subject, axes: &AxisLabels, tokens: Option<&Arc<Array>>) -> [AxisKind; 2] {
    let (rows, columns) = plane(subject);
    let (down, across) = match subject.tensor.shape() {
        [_] => (None, Some(0)),
        shape @ &[.., next_to_last, last] if (next_to_last, last) == (rows, columns) => {
            (Some(shape.len() - 2), Some(shape.len() - 1))
        }
        &[first, ..] if first == rows => (Some(0), None),
        _ => (None, None),
    };
    [axes.meaning(down, rows, tokens), axes.meaning(across, columns, tokens)]
}

fn count(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// One axis of the heatmap: the range of elements in view, spread over `cells` characters.
struct Viewport {
    shown: Range<u64>,
    cells: usize,
}

impl Viewport {
    /// Returns the elements that character `cell` covers. The range is never empty.
    fn covered(&self, cell: usize) -> Range<u64> {
        let edge = |cell: usize| Bands { len: count(&self.shown), count: self.cells }.range(cell).start;
        let end = edge(cell + 1).max(1);
        self.shown.start + edge(cell).min(end - 1)..self.shown.start + end
    }

    fn cell_of(&self, index: u64) -> usize {
        Bands { len: count(&self.shown), count: self.cells }.containing(index - self.shown.start)
    }

    /// Returns whether a closer view would show more.
    fn is_pooled(&self, cells_per_element: usize) -> bool {
        count(&self.shown) > self.cells.div_ceil(cells_per_element) as u64
    }

    /// Returns the first index after the character that `index` is under. It may be out of view.
    fn next(&self, index: u64) -> u64 {
        self.covered(self.cell_of(index)).end
    }

    fn previous(&self, index: u64) -> u64 {
        self.covered(self.cell_of(index)).start.saturating_sub(1)
    }

    fn half_page(&self) -> u64 {
        count(&self.shown).div_ceil(2)
    }

    /// Returns the first index in view after the cursor moves to `index`. The view stays where it is if it can, since
    /// each move costs a new scan. It centres on the cursor when that leaves it, or when `span` changes by zooming.
    fn origin_after(&self, index: u64, span: u64) -> u64 {
        let stays = self.shown.contains(&index) && count(&self.shown) == span;
        if stays { self.shown.start } else { index.saturating_sub(span / 2) }
    }
}

/// What is in view, and where the cursor is in its slice.
struct Framing {
    /// The first row of the slice, counted through the rows of all slices.
    first_row: u64,
    row: u64,
    column: u64,
    down: Viewport,
    across: Viewport,
}

impl Framing {
    fn block(&self, subject: &Subject, rows: Range<u64>, columns: Range<u64>) -> MatrixBlock {
        MatrixBlock {
            subject: subject.clone(),
            width: plane(subject).1,
            rows: self.first_row + rows.start..self.first_row + rows.end,
            columns,
        }
    }

    fn usual_pooling(&self) -> Pooling {
        let in_cell = |axis: &Viewport, pixels: usize| count(&axis.shown).div_ceil(pixels as u64);
        let pooled = in_cell(&self.down, 2 * self.down.cells) * in_cell(&self.across, self.across.cells);
        let is_vector = count(&self.down.shown) == 1;
        if pooled >= LEAST_FOR_RMS && !is_vector { Pooling::Rms } else { Pooling::Peak }
    }

    /// Returns the row and column of the character with the cursor.
    fn cursor_cell(&self) -> (usize, usize) {
        (self.down.cell_of(self.row), self.across.cell_of(self.column))
    }
}

impl HeatmapView {
    pub fn reset(&mut self) {
        self.zoom = 0;
        self.origin = (0, 0);
        self.sheet = SheetView::default();
    }

    /// Returns the kernels of the tensor, while it is shown as a sheet of filters.
    pub fn filters(&self, target: &Target) -> Option<Kernels> {
        target.kernels().filter(|_| self.pooling.is_none())
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect, target: &Target, subject: &Subject, at: u64) {
        match self.filters(target) {
            Some(kernels) => self.sheet.draw(canvas, area, subject, kernels, at, self.is_stretched),
            None => self.draw_matrix(canvas, area, target, subject, at),
        }
    }

    /// Returns a request to save the current view as an image.
    pub fn image(&self, target: &Target, subject: &Subject, at: u64, pane_size: PaneSize) -> ImageRequest {
        let shape = subject.tensor.shape();
        let mut facts =
            vec![target.checkpoint.title.clone(), target.entry.type_name().into(), human::shape(shape)];
        facts.extend(target.pair.as_ref().map(|pair| SIDES[pair.side].into()));
        facts.extend(target.axes.place_name(shape, at).filter(|_| shape.len() > 2));
        let content = match self.filters(target) {
            Some(kernels) => PictureContent::Filters(subject.clone(), kernels),
            None => PictureContent::Matrix {
                picture: self.picture(subject, at, pane_size),
                axes: target.axes.clone(),
                tokens: target.row_tokens(),
            },
        };
        ImageRequest {
            title: target.name.into(),
            subtitle: facts.join(" · "),
            content,
            is_stretched: self.is_stretched,
        }
    }

    /// Steps through the poolings, and then back to the view that suits each tensor.
    fn next_pooling(&mut self, target: &Target, subject: &Subject, at: u64, pane_size: PaneSize) {
        let usual = self.framing(subject, at, pane_size).usual_pooling();
        let next = cycled(&[Pooling::Rms, Pooling::Peak, Pooling::Mean], self.pooling.unwrap_or(usual), 1);
        self.pooling = if self.filters(target).is_some() {
            Some(usual)
        } else {
            Some(next).filter(|&next| next != usual)
        };
    }

    fn framing(&self, subject: &Subject, at: u64, pane_size: PaneSize) -> Framing {
        let (rows, columns) = plane(subject);
        let row = at / columns % rows;
        let column = at % columns;
        let axis = |at, origin, len: u64, cells: usize, cells_per_element: usize| {
            let closest = (cells / cells_per_element).max(1) as u64;
            let span = (len >> self.zoom).max(closest).min(len);
            Viewport { shown: window(at, origin, span, len), cells: cells.max(1) }
        };
        Framing {
            first_row: at / columns - row,
            row,
            column,
            down: axis(row, self.origin.0, rows, pane_size.rows, ELEMENT_HEIGHT),
            across: axis(column, self.origin.1, columns, pane_size.columns, ELEMENT_WIDTH),
        }
    }

    fn picture(&self, subject: &Subject, at: u64, pane_size: PaneSize) -> HeatmapQuery {
        let framing = self.framing(subject, at, pane_size);
        let Framing { down, across, .. } = &framing;
        let block = framing.block(subject, down.shown.clone(), across.shown.clone());
        let pooling = self.pooling.unwrap_or_else(|| framing.usual_pooling());
        HeatmapQuery { block, height: down.cells * 2, width: across.cells, pooling }
    }

    pub fn under_cursor(&self, subject: &Subject, at: u64, pane_size: PaneSize) -> MatrixBlock {
        let framing = self.framing(subject, at, pane_size);
        let (y, x) = framing.cursor_cell();
        framing.block(subject, framing.down.covered(y), framing.across.covered(x))
    }

    /// Applies `action` to the view and to the cursor at element `at`, and returns the cursor's new position.
    pub fn apply(
        &mut self,
        action: Action,
        target: &Target,
        subject: &Subject,
        at: u64,
        pane_size: PaneSize,
    ) -> u64 {
        match (action, self.filters(target)) {
            (Action::Pooling, _) => self.next_pooling(target, subject, at, pane_size),
            (Action::ToggleScale, _) => self.is_stretched = !self.is_stretched,
            (_, Some(kernels)) => return self.sheet.apply(action, kernels, at, pane_size),
            (_, None) => return self.move_in_matrix(action, subject, at, pane_size),
        }
        at
    }

    fn move_in_matrix(&mut self, action: Action, subject: &Subject, at: u64, pane_size: PaneSize) -> u64 {
        let len = subject.tensor.len();
        let (rows, columns) = plane(subject);
        let Framing { first_row, mut row, mut column, down, across } =
            self.framing(subject, at.min(len - 1), pane_size);
        let mut slices_on = 0;
        match action {
            Action::Move(Motion::Up) => row = down.previous(row),
            Action::Move(Motion::Down) => row = down.next(row),
            Action::Move(Motion::PageUp) => row = row.saturating_sub(down.half_page()),
            Action::Move(Motion::PageDown) => row += down.half_page(),
            Action::Move(Motion::First) => row = 0,
            Action::Move(Motion::Last) => row = rows,
            Action::Move(Motion::Left) => column = across.previous(column),
            Action::Move(Motion::Right) => column = across.next(column),
            Action::PickCell(y, x) => {
                row = down.covered(y).start;
                column = across.covered(x).start;
            }
            Action::StepSlice(by) => slices_on = by,
            Action::Zoom(..0) => self.zoom = self.zoom.saturating_sub(1),
            Action::Zoom(_) if down.is_pooled(ELEMENT_HEIGHT) || across.is_pooled(ELEMENT_WIDTH) => {
                self.zoom += 1
            }
            Action::WholeRange => self.zoom = 0,
            _ => {}
        }
        let row = row.min(rows - 1);
        let column = column.min(columns - 1);
        let at = in_other_slice((first_row + row) * columns + column, slices_on, rows * columns, len);
        let zoomed = self.framing(subject, at, pane_size);
        self.origin = (
            down.origin_after(row, count(&zoomed.down.shown)),
            across.origin_after(column, count(&zoomed.across.shown)),
        );
        at
    }
}
