//! Colour scales for values, shared by the screen and by saved images.

pub type Rgb = [u8; 3];

/// NaN and infinity: a hue that neither scale has.
pub const NON_FINITE: Rgb = [255, 0, 220];

/// For -1 to 1. Zero is dark, and lightness grows evenly with magnitude on both sides.
pub fn diverging(share: f64) -> Rgb {
    const NEGATIVE: [Rgb; 5] = [[22, 23, 28], [25, 62, 100], [36, 110, 175], [92, 165, 232], [190, 222, 255]];
    const POSITIVE: [Rgb; 5] = [[22, 23, 28], [96, 46, 22], [170, 84, 24], [230, 140, 56], [255, 214, 160]];
    let stops = if share < 0.0 { NEGATIVE } else { POSITIVE };
    let place = share.abs().min(1.0) * 4.0;
    let stop = (place as usize).min(3);
    blend(stops[stop], stops[stop + 1], place - stop as f64)
}

/// The colour of `value`, on a scale that ends at `limit`.
pub fn of_value(value: f64, limit: f64) -> Rgb {
    if value.is_finite() { diverging(value / limit.max(f64::MIN_POSITIVE)) } else { NON_FINITE }
}

/// For 0 to 1: viridis without its ends, which vanish on a dark or a light background.
pub fn sequential(share: f64) -> Rgb {
    colorous::VIRIDIS.eval_continuous(0.15 + 0.8 * share.clamp(0.0, 1.0)).as_array()
}

pub fn blend(from: Rgb, to: Rgb, share: f64) -> Rgb {
    std::array::from_fn(|at| (f64::from(from[at]) * (1.0 - share) + f64::from(to[at]) * share).round() as u8)
}
