//! Draws a picture with a title, axes and a legend, and encodes it as a PNG.

use std::io;

use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

use crate::display::human;
use crate::display::palette::{self, Raster, Rgb};
use crate::error::Result;

const FONT: (FontWeight, RasterHeight) = (FontWeight::Regular, RasterHeight::Size20);
const LETTER_WIDTH: usize = get_raster_width(FONT.0, FONT.1);
const LINE_HEIGHT: usize = FONT.1.val() + 4;
const MARGIN: usize = 20;
const TICK: usize = 6;
const RAMP_WIDTH: usize = 256;
/// Longer text is shortened, so that it cannot make the image huge.
const MOST_LETTERS: usize = 100;

const PAPER: Rgb = [255, 255, 255];
const INK: Rgb = [20, 22, 27];
const FAINT_INK: Rgb = [96, 102, 116];

pub struct Figure {
    pub title: String,
    pub subtitle: String,
    pub picture: Raster,
    pub across: Ruler,
    pub down: Ruler,
    pub legend: Legend,
}

/// One axis of a figure.
#[derive(Default)]
pub struct Ruler {
    pub title: String,
    /// The tick labels, each with its distance in pixels from the start of the picture. A label that would overlap the
    /// one before it is not drawn.
    pub ticks: Vec<(usize, String)>,
}

pub struct Legend {
    /// The colours from the least value to the greatest.
    pub colours: Vec<Rgb>,
    pub ends: [String; 2],
    pub caption: String,
}

fn width_of(text: &str) -> usize {
    text.chars().count().min(MOST_LETTERS) * LETTER_WIDTH
}

fn write(page: &mut Raster, x: usize, y: usize, text: &str, ink: Rgb) {
    let text = human::printable(text).replace('−', "-").replace(['▁', 'Ġ'], "_");
    for (place, letter) in human::shorten(&text, MOST_LETTERS).chars().enumerate() {
        let glyph = get_raster(letter, FONT.0, FONT.1).or_else(|| get_raster('?', FONT.0, FONT.1));
        for (down, row) in glyph.iter().flat_map(|glyph| glyph.rows()).enumerate() {
            for (across, &cover) in row.iter().enumerate().filter(|(_, cover)| **cover > 0) {
                let colour = palette::blend(PAPER, ink, f64::from(cover) / 255.0);
                page.fill(x + place * LETTER_WIDTH + across, y + down, 1, 1, colour);
            }
        }
    }
}

impl Figure {
    pub fn png(&self) -> Result<Vec<u8>> {
        let page = self.page();
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, page.width as u32, page.height as u32);
        encoder.set_color(png::ColorType::Rgb);
        let Legend { ends: [least, greatest], caption, .. } = &self.legend;
        for (key, text) in
            [("Title", self.title.clone()), ("Description", format!("{least} to {greatest}: {caption}"))]
        {
            encoder.add_itxt_chunk(key.into(), text).map_err(io::Error::from)?;
        }
        let pixels: Vec<u8> = page.pixels.iter().flat_map(|pixel| pixel.unwrap_or(PAPER)).collect();
        let mut writer = encoder.write_header().map_err(io::Error::from)?;
        writer.write_image_data(&pixels).and_then(|()| writer.finish()).map_err(io::Error::from)?;
        Ok(file)
    }

    /// Draws the figure. From the top: the titles, the title of the rows, the picture with its axes, and the legend.
    fn page(&self) -> Raster {
        let widest_label = self.down.ticks.iter().map(|(_, label)| width_of(label)).max().unwrap_or(0);
        let left = MARGIN + widest_label + 2 * TICK;
        let top = MARGIN + 3 * LINE_HEIGHT + LINE_HEIGHT / 2;
        let bottom = top + self.picture.height;
        let legend_top = bottom + TICK + 2 * LINE_HEIGHT + LINE_HEIGHT / 2;
        let ramp = width_of(&self.legend.ends.concat()) + RAMP_WIDTH + 2 * LETTER_WIDTH;
        let texts =
            [&self.title, &self.subtitle, &self.down.title, &self.legend.caption].map(|text| width_of(text));
        let widest_line = texts.into_iter().fold(ramp, usize::max);
        let right = left + self.picture.width.max(width_of(&self.across.title));
        let width = right.max(MARGIN + widest_line) + 2 * MARGIN;

        let mut page = Raster::new(width, legend_top + 2 * LINE_HEIGHT + MARGIN);
        write(&mut page, MARGIN, MARGIN, &self.title, INK);
        write(&mut page, MARGIN, MARGIN + LINE_HEIGHT, &self.subtitle, FAINT_INK);
        page.paste(left, top, &self.picture);
        self.draw_down_ruler(&mut page, left, top);
        self.draw_across_ruler(&mut page, left, bottom);
        self.draw_legend(&mut page, legend_top);
        page
    }

    fn draw_down_ruler(&self, page: &mut Raster, left: usize, top: usize) {
        write(page, MARGIN, top - LINE_HEIGHT - TICK, &self.down.title, INK);
        let mut free_from = 0;
        for (y, label) in &self.down.ticks {
            if *y >= free_from {
                page.fill(left - TICK, top + y, TICK, 1, INK);
                write(page, left - 2 * TICK - width_of(label), top + y - FONT.1.val() / 2, label, FAINT_INK);
                free_from = y + FONT.1.val();
            }
        }
    }

    fn draw_across_ruler(&self, page: &mut Raster, left: usize, bottom: usize) {
        let mut free_from = 0;
        for (x, label) in &self.across.ticks {
            let start = (left + x).saturating_sub(width_of(label) / 2);
            if start >= free_from {
                page.fill(left + x, bottom, 1, TICK, INK);
                write(page, start, bottom + TICK, label, FAINT_INK);
                free_from = start + width_of(label) + LETTER_WIDTH;
            }
        }
        let centred = left + self.picture.width.saturating_sub(width_of(&self.across.title)) / 2;
        write(page, centred, bottom + TICK + LINE_HEIGHT, &self.across.title, INK);
    }

    fn draw_legend(&self, page: &mut Raster, top: usize) {
        let Legend { colours, ends: [least, greatest], caption } = &self.legend;
        write(page, MARGIN, top, least, INK);
        let start = MARGIN + width_of(least) + LETTER_WIDTH;
        for x in 0..RAMP_WIDTH {
            page.fill(start + x, top + 2, 1, FONT.1.val() - 4, colours[x * colours.len() / RAMP_WIDTH]);
        }
        write(page, start + RAMP_WIDTH + LETTER_WIDTH, top, greatest, INK);
        write(page, MARGIN, top + LINE_HEIGHT, caption, FAINT_INK);
    }
}
