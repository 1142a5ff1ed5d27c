//! A heatmap as a PNG.

use std::io;

use crate::analysis::heatmap::Heatmap;
use crate::error::Result;
use crate::palette;

/// A small matrix is enlarged until its longer side is about this long.
const LEAST_SIDE: usize = 512;

/// The colour scale ends at `limit`, which is recorded in the file's description.
pub fn png(map: &Heatmap, limit: f64) -> Result<Vec<u8>> {
    let rows = map.rows.count;
    let columns = map.columns.count;
    let scale = (LEAST_SIDE / rows.max(columns)).max(1);
    let mut pixels = Vec::new();
    for y in 0..rows * scale {
        for x in 0..columns * scale {
            pixels.extend(palette::of_value(map.cells[y / scale * columns + x / scale], limit));
        }
    }
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, (columns * scale) as u32, (rows * scale) as u32);
    encoder.set_color(png::ColorType::Rgb);
    let legend = format!("light blue is -{limit:e} or less, black is 0, light orange is {limit:e} or more");
    encoder.add_text_chunk("Description".into(), legend).map_err(io::Error::from)?;
    let mut writer = encoder.write_header().map_err(io::Error::from)?;
    writer.write_image_data(&pixels).and_then(|()| writer.finish()).map_err(io::Error::from)?;
    Ok(file)
}
