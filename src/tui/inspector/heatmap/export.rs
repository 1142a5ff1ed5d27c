//! What the heatmap shows, as a figure to save.

use std::ops::Range;

use super::count;
use super::sheet::{caption, has_row_for_each_filter};
use crate::analysis::filters::{FilterSheet, Kernels, TileKind, TileWindow};
use crate::analysis::heatmap::Bands;
use crate::compute::control::Control;
use crate::display::human::significant;
use crate::display::palette::{self, Raster};
use crate::engine::queries::{Filters, HeatmapQuery, RowTokens};
use crate::engine::{Query, Subject};
use crate::error::Result;
use crate::output::image::{Figure, Legend, Ruler};
use crate::tui::inspector::axes::{AxisKind, AxisLabels};

/// The longest side of a saved picture, in cells.
const MOST_CELLS: usize = 2048;
/// A small picture is enlarged until its longer side has about this many pixels.
const USUAL_SIDE: usize = 900;
/// However narrow a matrix is, its picture is about this wide and high.
const LEAST_SIDE: usize = 120;
/// The pixels that one label needs on the vertical and on the horizontal ruler.
const LABEL_ROOM: [usize; 2] = [40, 80];
const LEGEND_STEPS: u16 = 256;

/// A view of a tensor, with all that it takes to draw it in the background.
#[derive(Clone)]
pub struct ImageRequest {
    pub(super) title: String,
    pub(super) subtitle: String,
    pub(super) content: PictureContent,
    pub(super) is_stretched: bool,
}

#[derive(Clone)]
pub(super) enum PictureContent {
    Matrix { picture: HeatmapQuery, axes: AxisLabels, tokens: Option<RowTokens> },
    Filters(Subject, Kernels),
}

impl ImageRequest {
    /// Returns a sentence that describes what will be saved.
    pub fn summary(&self) -> String {
        match &self.content {
            PictureContent::Matrix { picture: HeatmapQuery { block, .. }, .. } => format!(
                "Rows {:?} and columns {:?} as a PNG with axes and a legend, with a cell for each value up to \
                 {MOST_CELLS} a side.",
                block.rows, block.columns
            ),
            PictureContent::Filters(_, kernels) => {
                format!("{}, as a PNG with axes and a legend.", caption(*kernels))
            }
        }
    }

    pub fn download(&self) -> u64 {
        match &self.content {
            PictureContent::Matrix { picture, .. } => picture.block.tensor().remote_bytes(),
            PictureContent::Filters(subject, _) => subject.tensor.remote_bytes(),
        }
    }

    pub fn figure(&self, control: &Control) -> Result<Figure> {
        match &self.content {
            PictureContent::Matrix { picture, axes, tokens } => {
                let tokens = tokens.as_ref().map(|tokens| tokens.answer(control)).transpose()?.flatten();
                self.of_matrix(
                    picture,
                    super::meanings(&picture.block.subject, axes, tokens.as_ref()),
                    control,
                )
            }
            PictureContent::Filters(subject, kernels) => self.of_filters(subject, *kernels, control),
        }
    }

    fn of_matrix(
        &self,
        picture: &HeatmapQuery,
        [down, across]: [AxisKind; 2],
        control: &Control,
    ) -> Result<Figure> {
        let map =
            HeatmapQuery { height: MOST_CELLS, width: MOST_CELLS, ..picture.clone() }.answer(control)?;
        let scale = map.colour_scale(self.is_stretched);
        let zoom = (USUAL_SIDE / map.rows.count.max(map.columns.count)).max(1);
        let [zoom_y, zoom_x] = [map.rows, map.columns].map(|bands| zoom.max(LEAST_SIDE / bands.count));
        let mut raster = Raster::new(map.columns.count * zoom_x, map.rows.count * zoom_y);
        for (at, &value) in map.cells.iter().enumerate() {
            let (y, x) = (at / map.columns.count, at % map.columns.count);
            raster.fill(x * zoom_x, y * zoom_y, zoom_x, zoom_y, scale.colour(value));
        }
        // The block counts its rows through all slices of the tensor.
        let first_row = picture.block.rows.start % down.len;
        let rows = first_row..first_row + count(&picture.block.rows);
        let is_pooled = map.rows.len > map.rows.count as u64 || map.columns.len > map.columns.count as u64;
        let caption = match map.pooling {
            pooling if is_pooled => format!("{} of each cell", pooling.name()),
            _ if scale.low < 0.0 => "value".into(),
            _ => "magnitude".into(),
        };
        Ok(Figure {
            title: self.title.clone(),
            subtitle: self.subtitle.clone(),
            down: ruler(&down, "rows", &rows, raster.height, LABEL_ROOM[0]),
            across: ruler(&across, "columns", &picture.block.columns, raster.width, LABEL_ROOM[1]),
            picture: raster,
            legend: legend(|share| scale.colour(scale.value_at(share)), [scale.low, scale.high], caption),
        })
    }

    fn of_filters(&self, subject: &Subject, kernels: Kernels, control: &Control) -> Result<Figure> {
        let window = whole_sheet(kernels);
        let longer_side = (count(&window.rows) * kernels.height).max(count(&window.columns) * kernels.width);
        let zoom = (USUAL_SIDE / longer_side as usize).max(2);
        let gap = zoom.div_ceil(2);
        let (pitch_x, pitch_y) = FilterSheet::pitch(kernels, zoom, gap);
        let ticks = |tiles: &Range<u64>, pitch: usize, number: &dyn Fn(u64) -> String| {
            tiles.clone().map(|tile| (tile as usize * pitch + (pitch - gap) / 2, number(tile))).collect()
        };
        let (down_title, across_title, sign) = if has_row_for_each_filter(kernels) {
            ("filter", "input channel", "")
        } else {
            ("first filter of the row", "", "+")
        };
        let filter_of = |tile: u64| tile / kernels.tiles_per_filter;
        let column_label =
            |column| format!("{sign}{}", if sign.is_empty() { column } else { filter_of(column) });
        let down = ticks(&window.rows, pitch_y, &|row| filter_of(row * window.across).to_string());
        let across = ticks(&window.columns, pitch_x, &column_label);
        let sheet = Filters { subject: subject.clone(), kernels, window }.answer(control)?;

        let (limit, scaling) = if self.is_stretched {
            (sheet.largest, "one scale")
        } else {
            (1.0, "each scaled to its largest value")
        };
        let colour = |share: f64| match kernels.kind {
            TileKind::Colour => palette::of_channels([2.0 * share - 1.0; 3], 1.0),
            TileKind::Channel | TileKind::Taps => palette::diverging(2.0 * share - 1.0),
        };
        Ok(Figure {
            title: self.title.clone(),
            subtitle: self.subtitle.clone(),
            picture: sheet.paint(zoom, gap, self.is_stretched),
            down: Ruler { title: down_title.into(), ticks: down },
            across: Ruler { title: across_title.into(), ticks: across },
            legend: legend(colour, [-limit, limit], format!("{}; {scaling}", caption(kernels))),
        })
    }
}

/// Returns a roughly square window over all tiles, cut to the first ones if the image would be too large.
fn whole_sheet(kernels: Kernels) -> TileWindow {
    let square = ((kernels.tiles() * kernels.height) as f64 / kernels.width as f64).sqrt().ceil() as u64;
    let [most_down, most_across] = [kernels.height, kernels.width].map(|side| MOST_CELLS as u64 / side);
    let across = if has_row_for_each_filter(kernels) {
        kernels.tiles_per_filter
    } else {
        square.clamp(1, most_across)
    };
    TileWindow {
        across,
        rows: 0..kernels.tiles().div_ceil(across).min(most_down),
        columns: 0..across.min(most_across),
    }
}

fn ruler(meaning: &AxisKind, plain: &str, shown: &Range<u64>, pixels: usize, label_room: usize) -> Ruler {
    let place = |index: u64| Bands { len: count(shown), count: pixels }.containing(index - shown.start);
    let tick = |(index, label): (u64, String)| match meaning.token(index, 12) {
        Some(token) => (place(index), format!("{token} {label}")),
        None => (place(index), label),
    };
    Ruler {
        title: meaning.title(plain),
        ticks: meaning.ticks(shown, pixels / label_room).into_iter().map(tick).collect(),
    }
}

fn legend(colour: impl Fn(f64) -> palette::Rgb, ends: [f64; 2], caption: String) -> Legend {
    let colours =
        (0..LEGEND_STEPS).map(|step| colour(f64::from(step) / f64::from(LEGEND_STEPS - 1))).collect();
    Legend { colours, ends: ends.map(|end| significant(end, 3)), caption }
}
