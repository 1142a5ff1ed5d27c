//! A heatmap as a PNG.

use std::io;

use crate::analysis::heatmap::Heatmap;
use crate::error::Result;
use crate::palette;

/// A small matrix is enlarged until its longer side is about this long.
const LEAST_SIDE: usize = 512;

/// The colour scale ends at `limit`, which is recorded in the file's description.
pub fn png(map: &Heatmap, limit: f64) -> Result<Vec<u8>> {
    let (rows, columns) = (map.rows.count, map.columns.count);
    let scale = (LEAST_SIDE / rows.max(columns)).max(1);
    let pixel =
        |at: usize| map.cells[at / (columns * scale) / scale * columns + at % (columns * scale) / scale];
    let pixels: Vec<u8> =
        (0..rows * columns * scale * scale).flat_map(|at| palette::of_value(pixel(at), limit)).collect();
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, (columns * scale) as u32, (rows * scale) as u32);
    encoder.set_color(png::ColorType::Rgb);
    let legend = format!("light blue is -{limit:e} or less, black is 0, light orange is {limit:e} or more");
    encoder.add_text_chunk("Description".into(), legend).map_err(io::Error::from)?;
    let mut writer = encoder.write_header().map_err(io::Error::from)?;
    writer.write_image_data(&pixels).and_then(|()| writer.finish()).map_err(io::Error::from)?;
    Ok(file)
}
