//! Colour scales for values, shared by the screen and by saved images.

pub type Rgb = [u8; 3];

/// The colour of NaN and infinity: a hue that is not on the scales.
pub const NON_FINITE: Rgb = [255, 0, 220];

/// Returns the colour of `share`, from -1 to 1. Zero is dark, and lightness grows evenly with magnitude on both
/// sides.
pub fn diverging(share: f64) -> Rgb {
    const NEGATIVE: [Rgb; 5] = [[22, 23, 28], [25, 62, 100], [36, 110, 175], [92, 165, 232], [190, 222, 255]];
    const POSITIVE: [Rgb; 5] = [[22, 23, 28], [96, 46, 22], [170, 84, 24], [230, 140, 56], [255, 214, 160]];
    let stops = if share < 0.0 { NEGATIVE } else { POSITIVE };
    let place = share.abs().min(1.0) * 4.0;
    let stop = (place as usize).min(3);
    blend(stops[stop], stops[stop + 1], place - stop as f64)
}

/// Returns the colour of `value`, on a scale that ends at `limit`.
pub fn of_value(value: f64, limit: f64) -> Rgb {
    if value.is_finite() { diverging(value / limit.max(f64::MIN_POSITIVE)) } else { NON_FINITE }
}

/// Returns the colour of weights for red, green and blue. Zero is grey, and `limit` is full strength.
pub fn of_channels(weights: [f64; 3], limit: f64) -> Rgb {
    if !weights.iter().all(|weight| weight.is_finite()) {
        return NON_FINITE;
    }
    weights.map(|weight| (127.5 + 127.5 * weight / limit.max(f64::MIN_POSITIVE)) as u8)
}

/// Returns the colour of a magnitude from 0 to 1, for filled areas: from nearly black, through red, to pale yellow.
pub fn glow(share: f64) -> Rgb {
    sample(colorous::INFERNO, 0.04 + 0.94 * share.clamp(0.0, 1.0))
}

/// Returns the colour of `share`, from 0 to 1, on viridis without its ends, which vanish on a dark or a light
/// background.
pub fn sequential(share: f64) -> Rgb {
    sample(colorous::VIRIDIS, 0.15 + 0.8 * share.clamp(0.0, 1.0))
}

/// Takes one of 256 steps. Between steps, the last bits of `place` would show, and those differ between processors.
fn sample(gradient: colorous::Gradient, place: f64) -> Rgb {
    gradient.eval_continuous((place * 255.0).round() / 255.0).as_array()
}

/// Returns how bright `colour` looks, from 0 to 1.
pub fn luma(colour: Rgb) -> f64 {
    let [red, green, blue] = colour.map(f64::from);
    (0.299 * red + 0.587 * green + 0.114 * blue) / 255.0
}

/// An image in row-major order. A pixel that is `None` is transparent.
pub struct Raster {
    pub width: usize,
    pub height: usize,
    pub pixels: Vec<Option<Rgb>>,
}

impl Raster {
    pub fn new(width: usize, height: usize) -> Self {
        Self { width, height, pixels: vec![None; width * height] }
    }

    pub fn get(&self, x: usize, y: usize) -> Option<Rgb> {
        if x < self.width && y < self.height { self.pixels[y * self.width + x] } else { None }
    }

    /// Colours the part of a rectangle that lies inside.
    pub fn fill(&mut self, left: usize, top: usize, width: usize, height: usize, colour: Rgb) {
        let columns = left.min(self.width)..(left + width).min(self.width);
        for row in self.pixels.chunks_mut(self.width.max(1)).skip(top).take(height) {
            row[columns.clone()].fill(Some(colour));
        }
    }

    pub fn paste(&mut self, left: usize, top: usize, other: &Self) {
        for (at, pixel) in other.pixels.iter().enumerate() {
            if let Some(colour) = *pixel {
                self.fill(left + at % other.width, top + at / other.width, 1, 1, colour);
            }
        }
    }
}

pub fn blend(from: Rgb, to: Rgb, share: f64) -> Rgb {
    std::array::from_fn(|at| (f64::from(from[at]) * (1.0 - share) + f64::from(to[at]) * share).round() as u8)
}
