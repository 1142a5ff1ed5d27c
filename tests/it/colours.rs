//! What the explorer says with colour, and how it says it on terminals that have less.

use ratatui::style::{Color, Modifier};
use tenzr_tui::checkpoint::demo::ADDRESSES;
use tenzr_tui::tui::drawing::theme::{self, Colors};

use crate::support::explorer::Explorer;
use crate::support::{save, scratch};

/// Keys that lead from the demo's first screen to each of the others.
const TOURS: [&str; 8] = ["", "Enter ]", "Enter ] ]", "2", "3", "4", "5", "c"];

#[track_caller]
fn rgb(color: Color) -> [u8; 3] {
    let Color::Rgb(red, green, blue) = color else { panic!("{color:?} is not a 24-bit colour") };
    [red, green, blue]
}

fn is_warm(color: Color) -> bool {
    let [red, _, blue] = rgb(color);
    red > blue
}

/// The contrast ratio of WCAG 2.
fn contrast(a: [u8; 3], b: [u8; 3]) -> f64 {
    let linear = |channel: u8| {
        let share = f64::from(channel) / 255.0;
        if share <= 0.04045 { share / 12.92 } else { ((share + 0.055) / 1.055).powf(2.4) }
    };
    let luminance = |[red, green, blue]: [u8; 3]| {
        0.2126 * linear(red) + 0.7152 * linear(green) + 0.0722 * linear(blue) + 0.05
    };
    luminance(a).max(luminance(b)) / luminance(a).min(luminance(b))
}

#[test]
fn the_sign_of_a_value_is_its_hue_and_a_nan_stands_out() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    save(&path, &[("w", &[2, 2], &[1.25, -1.5, 0.0, f32::NAN])]);
    let mut explorer = Explorer::open_in(Colors::Full, &[&path], 140, 40);
    explorer.press("Enter ] ↓");
    assert!(is_warm(explorer.cell_of("1.2500").fg));
    assert!(!is_warm(explorer.cell_of("-1.5000").fg));
    assert_eq!(Some(explorer.cell_of("nan").fg), theme::BAD.fg);

    explorer.press("]");
    let (left, top) = explorer.place_of("▀");
    let mut top_row = (left..140).map(|x| &explorer.frame[(x, top)]).filter(|cell| cell.symbol() == "▀");
    assert!(is_warm(top_row.next().unwrap().fg));
    assert!(!is_warm(top_row.next_back().unwrap().fg));
}

#[test]
fn letters_and_digits_can_be_read_on_dark_and_light_backgrounds() {
    // What WCAG asks of the parts of an interface.
    const LEAST_CONTRAST: f64 = 3.0;
    for keys in TOURS {
        let mut explorer = Explorer::open_in(Colors::Full, &ADDRESSES, 140, 40);
        explorer.press(keys);
        for cell in &explorer.frame.content {
            // A dialog fades what is behind it on purpose.
            let is_faded = Some(cell.fg) == theme::FRAME.fg;
            if !cell.symbol().chars().all(char::is_alphanumeric) || cell.fg == Color::Reset || is_faded {
                continue;
            }
            let backgrounds =
                if cell.bg == Color::Reset { vec![[0; 3], [255; 3]] } else { vec![rgb(cell.bg)] };
            for background in backgrounds {
                let ratio = contrast(rgb(cell.fg), background);
                assert!(ratio >= LEAST_CONTRAST, "after {keys:?}: {cell:?} on {background:?} has {ratio:.2}");
            }
        }
    }
}

#[test]
fn a_terminal_gets_only_the_colours_that_it_has() {
    for keys in TOURS {
        let colours_on = |colors| {
            let mut explorer = Explorer::open_in(colors, &ADDRESSES, 100, 30);
            explorer.press(keys).frame.content.iter().flat_map(|cell| [cell.fg, cell.bg]).collect::<Vec<_>>()
        };
        let indexed = colours_on(Colors::Indexed);
        assert!(indexed.iter().any(|color| matches!(color, Color::Indexed(_))), "after {keys:?}");
        assert!(!indexed.iter().any(|color| matches!(color, Color::Rgb(..))), "after {keys:?}");
        assert!(colours_on(Colors::None).iter().all(|&color| color == Color::Reset), "after {keys:?}");
    }
}

#[test]
fn without_colours_the_cursor_still_shows_which_pane_has_the_focus() {
    let mut explorer = Explorer::open(&ADDRESSES[..1], 80, 24);
    explorer.press("/ embed Enter");
    assert!(explorer.cell_of("BF16").modifier.contains(Modifier::REVERSED));
    let mut explorer = Explorer::open(&ADDRESSES[..1], 140, 40);
    explorer.press("/ embed Enter Tab");
    let (column, row) = explorer.place_of("embed_tokens");
    let marks =
        |modifier| (row..row + 4).any(|y| explorer.frame[(column.min(10), y)].modifier.contains(modifier));
    assert!(marks(Modifier::UNDERLINED) && !marks(Modifier::REVERSED));
}

#[test]
fn the_peaks_of_a_balanced_tensor_have_both_signs() {
    use tenzr_tui::analysis::heatmap::{Pooling, heatmap};

    let folder = crate::support::scratch();
    let path = folder.path().join("signs.safetensors");
    let signs = Vec::from_iter((0..64 * 64).map(|at| (at as f32 * 1.7).sin().signum()));
    crate::support::save(&path, &[("w", &[64, 64], &signs)]);
    let tensor = crate::fuzz_driver::open(&path).unwrap().tensor(0).unwrap();
    let cells = heatmap(&tensor, 8, 8, Pooling::Peak, &Default::default()).unwrap().cells;
    assert!((20..=44).contains(&cells.iter().filter(|&&cell| cell < 0.0).count()));
}
