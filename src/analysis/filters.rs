//! The filters of a convolution as small pictures, laid out on a sheet.

use std::ops::Range;

use crate::compute::control::Control;
use crate::display::palette::{self, Raster, Rgb};
use crate::error::Result;
use crate::shape;
use crate::tensor::Tensor;

/// The longest side of a kernel. Vision transformers cut patches of up to 32 pixels.
const LONGEST_SIDE: u64 = 32;
/// A filter in one dimension is drawn with its channels across, if it has no more than this.
const MOST_CHANNELS_ACROSS: u64 = 128;
const COLOUR_CHANNELS: u64 = 3;
/// A tile is brightened at most this much more than the strongest, so that a dead filter stays blank.
const MOST_GAIN: f64 = 8.0;

/// How a weight of the shape `[filters, channels, …kernel]` divides into tiles.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Kernels {
    pub filters: u64,
    /// One for each input channel, or for each frame where the channels are colours.
    pub tiles_per_filter: u64,
    pub height: u64,
    pub width: u64,
    pub kind: TileKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TileKind {
    /// The three input channels are red, green and blue.
    Colour,
    /// The kernel of one input channel.
    Channel,
    /// A whole filter in one dimension: its taps down, and its channels across.
    Taps,
}

/// The tiles in some rows and columns of a sheet that is `across` tiles wide.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TileWindow {
    pub across: u64,
    pub rows: Range<u64>,
    pub columns: Range<u64>,
}

pub struct FilterTile {
    /// Its number among all tiles.
    pub index: u64,
    /// The values in row-major order. Colour planes follow one another.
    values: Vec<f64>,
    /// The largest finite magnitude.
    pub largest: f64,
}

pub struct FilterSheet {
    kernels: Kernels,
    window: TileWindow,
    pub tiles: Vec<FilterTile>,
    pub largest: f64,
}

impl Kernels {
    /// Returns `None` if `shape` is not a convolution's, or if its kernel is a single value.
    pub fn of(shape: &[u64]) -> Option<Self> {
        let is_side = |len: u64| (1..=LONGEST_SIDE).contains(&len);
        let kernels = match *shape {
            [filters, channels @ 2..=MOST_CHANNELS_ACROSS, taps @ 2..LONGEST_SIDE] => {
                Self { filters, tiles_per_filter: 1, height: taps, width: channels, kind: TileKind::Taps }
            }
            [filters, channels, ref frames @ .., height, width]
                if frames.len() <= 1 && is_side(height) && is_side(width) && height * width > 1 =>
            {
                let (kind, planes) = if channels == COLOUR_CHANNELS {
                    (TileKind::Colour, 1)
                } else {
                    (TileKind::Channel, channels)
                };
                Self { filters, tiles_per_filter: planes * shape::len(frames), height, width, kind }
            }
            _ => return None,
        };
        (kernels.tiles() > 0).then_some(kernels)
    }

    pub fn tiles(self) -> u64 {
        self.filters * self.tiles_per_filter
    }

    fn area(self) -> u64 {
        self.height * self.width
    }

    fn planes(self) -> u64 {
        if self.kind == TileKind::Colour { COLOUR_CHANNELS } else { 1 }
    }

    fn filter_len(self) -> u64 {
        self.planes() * self.tiles_per_filter * self.area()
    }

    /// Returns the position in the tensor of the first value of `tile`.
    pub fn start_of(self, tile: u64) -> u64 {
        tile / self.tiles_per_filter * self.filter_len() + tile % self.tiles_per_filter * self.area()
    }

    /// Returns the tile that shows the value at `position`.
    pub fn tile_at(self, position: u64) -> u64 {
        position / self.filter_len() * self.tiles_per_filter + position / self.area() % self.tiles_per_filter
    }

    fn read(self, tensor: &Tensor, index: u64) -> Result<FilterTile> {
        let mut values = Vec::new();
        for plane in 0..self.planes() {
            let start = self.start_of(index) + plane * self.tiles_per_filter * self.area();
            values.extend(tensor.values::<f64>(start, self.area() as usize)?);
        }
        let magnitudes = values.iter().map(|value| value.abs()).filter(|value| value.is_finite());
        Ok(FilterTile { index, largest: magnitudes.fold(0.0, f64::max), values })
    }

    fn colour(self, tile: &FilterTile, y: u64, x: u64, limit: f64) -> Rgb {
        let value = |at: u64| tile.values[at as usize];
        match self.kind {
            TileKind::Taps => palette::of_value(value(x * self.height + y), limit),
            TileKind::Channel => palette::of_value(value(y * self.width + x), limit),
            TileKind::Colour => palette::of_channels(
                [0, 1, 2].map(|plane| value(plane * self.area() + y * self.width + x)),
                limit,
            ),
        }
    }
}

impl FilterSheet {
    /// Reads only the tiles in `window`.
    pub fn read(tensor: &Tensor, kernels: Kernels, window: TileWindow, control: &Control) -> Result<Self> {
        let mut tiles = Vec::new();
        for row in window.rows.clone() {
            control.check()?;
            let indices = window.columns.clone().map(|column| row * window.across + column);
            for index in indices.take_while(|&index| index < kernels.tiles()) {
                tiles.push(kernels.read(tensor, index)?);
            }
        }
        let largest = tiles.iter().map(|tile| tile.largest).fold(0.0, f64::max);
        Ok(Self { kernels, window, tiles, largest })
    }

    /// Returns the pixels from one tile to the next, across and down, when each value takes `zoom` by `zoom` of them.
    pub fn pitch(kernels: Kernels, zoom: usize, gap: usize) -> (usize, usize) {
        (kernels.width as usize * zoom + gap, kernels.height as usize * zoom + gap)
    }

    /// Paints the sheet. Each tile uses the full range of colours, unless `shares_scale` is set.
    pub fn paint(&self, zoom: usize, gap: usize, shares_scale: bool) -> Raster {
        let TileWindow { across, rows, columns } = &self.window;
        let (pitch_x, pitch_y) = Self::pitch(self.kernels, zoom, gap);
        let length = |tiles: &Range<u64>, pitch: usize| {
            ((tiles.end - tiles.start) as usize * pitch).saturating_sub(gap)
        };
        let mut raster = Raster::new(length(columns, pitch_x), length(rows, pitch_y));
        for tile in &self.tiles {
            let left = (tile.index % across - columns.start) as usize * pitch_x;
            let top = (tile.index / across - rows.start) as usize * pitch_y;
            let limit = if shares_scale { self.largest } else { tile.largest.max(self.largest / MOST_GAIN) };
            for (y, x) in (0..self.kernels.height).flat_map(|y| (0..self.kernels.width).map(move |x| (y, x)))
            {
                let colour = self.kernels.colour(tile, y, x, limit);
                raster.fill(left + x as usize * zoom, top + y as usize * zoom, zoom, zoom, colour);
            }
        }
        raster
    }
}
