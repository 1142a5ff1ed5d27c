//! Colours, and how they are reduced for terminals that have fewer.
//!
//! Text keeps the terminal's own colours, and the accents are mid-tones that read on dark and light
//! alike. So the terminal is never asked for its background, which would cost a round trip over SSH.

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier, Style};

use crate::display::palette::Rgb;

pub const GREY: Rgb = [128, 135, 150];
pub const WHITE: Rgb = [245, 247, 252];
pub const BLUE: Rgb = [62, 142, 232];
pub const ORANGE: Rgb = [216, 120, 32];

pub const fn color([red, green, blue]: Rgb) -> Color {
    Color::Rgb(red, green, blue)
}

const fn foreground(rgb: Rgb) -> Style {
    Style::new().fg(color(rgb))
}

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().add_modifier(Modifier::BOLD);
pub const DIM: Style = foreground(GREY);
pub const FRAME: Style = foreground([98, 104, 118]);
pub const ACCENT: Style = foreground(BLUE);
pub const KEY: Style = ACCENT.add_modifier(Modifier::BOLD);
pub const SECOND: Style = foreground(ORANGE);
pub const GOOD: Style = foreground([46, 160, 94]);
pub const WARNING: Style = foreground([190, 138, 10]);
pub const BAD: Style = foreground([232, 78, 84]).add_modifier(Modifier::BOLD);

const CURSOR_TEXT: Color = color(WHITE);
const FOCUSED: Color = color([38, 94, 168]);
const UNFOCUSED: Color = color([76, 83, 98]);
pub const CURSOR: Style = Style::new().fg(CURSOR_TEXT).bg(FOCUSED);
/// The cursor of a pane without the focus, and a selected block.
pub const SHADOW: Style = Style::new().fg(CURSOR_TEXT).bg(UNFOCUSED);

pub fn cursor(is_focused: bool) -> Style {
    if is_focused { CURSOR } else { SHADOW }
}

/// Colours for categories, such as types, where a gradient would wrongly suggest an order.
pub const CATEGORIES: [Rgb; 8] =
    [BLUE, ORANGE, [46, 160, 94], [168, 110, 222], [22, 160, 170], [214, 92, 150], [170, 148, 20], GREY];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Colors {
    Full,
    Indexed,
    None,
}

impl Colors {
    pub fn of_environment() -> Self {
        let variable = |name| std::env::var(name).unwrap_or_default();
        if !variable("NO_COLOR").is_empty() {
            return Self::None;
        }
        let has_true_colour = matches!(&*variable("COLORTERM"), "truecolor" | "24bit") || cfg!(windows);
        if has_true_colour { Self::Full } else { Self::Indexed }
    }

    /// Rewrites a finished frame with the colours that the terminal has.
    pub fn reduce(self, buffer: &mut Buffer) {
        for cell in &mut buffer.content {
            match self {
                Self::Full => return,
                Self::Indexed => {
                    cell.fg = indexed(cell.fg);
                    cell.bg = indexed(cell.bg);
                }
                Self::None => remove_colours(cell),
            }
        }
    }
}

/// Removes a cell's colours. The focused cursor becomes reversed and the unfocused one underlined, to stay visible.
fn remove_colours(cell: &mut Cell) {
    if cell.bg == FOCUSED {
        cell.modifier.insert(Modifier::REVERSED);
    }
    if cell.bg == UNFOCUSED {
        cell.modifier.insert(Modifier::UNDERLINED);
    }
    cell.fg = Color::Reset;
    cell.bg = Color::Reset;
}

/// Returns the nearest of xterm's 256 colours: a cube of 6 × 6 × 6, then a ramp of 24 greys.
fn indexed(color: Color) -> Color {
    const CUBE_START: usize = 16;
    const CUBE_LEVELS: [i32; 6] = [0, 95, 135, 175, 215, 255];
    const GREYS_START: i32 = 232;
    /// The hue carries the sign of a value, so a grey must be this much nearer to win.
    const GREY_HANDICAP: i32 = 4;

    let Color::Rgb(red, green, blue) = color else { return color };
    let channels = [red, green, blue].map(i32::from);
    let distance = |other: [i32; 3]| (0..3).map(|at| (channels[at] - other[at]).pow(2)).sum::<i32>();
    let nearest_level =
        |channel: i32| (0..6).min_by_key(|&level| (CUBE_LEVELS[level] - channel).abs()).unwrap_or(0);
    let cube = channels.map(nearest_level);
    // Grey number n has the brightness 8 + 10 n.
    let grey = ((channels.iter().sum::<i32>() / 3 - 3) / 10).clamp(0, 23);
    if GREY_HANDICAP * distance([8 + 10 * grey; 3]) < distance(cube.map(|level| CUBE_LEVELS[level])) {
        Color::Indexed((GREYS_START + grey) as u8)
    } else {
        Color::Indexed((CUBE_START + 36 * cube[0] + 6 * cube[1] + cube[2]) as u8)
    }
}
