//! The screens. Adding one takes its own file or folder, and a row in [`ALL`].

pub mod catalogue;
mod check;
mod compare;
mod metadata;
mod model;
pub mod screen;
mod series;
mod tensors;
mod tokens;

use std::sync::LazyLock;

use super::events::action::Action;
use super::events::keymap::{Section, bind};
use screen::ScreenInfo;

/// All screens, in the order of their keys from `1` on.
pub static ALL: [&ScreenInfo; 7] = [
    &tensors::INFO,
    &model::INFO,
    &metadata::INFO,
    &check::INFO,
    &compare::INFO,
    &series::INFO,
    &tokens::INFO,
];

/// Indices in [`ALL`] of the screens that the explorer switches to by itself.
pub const TENSORS: usize = 0;
pub const CHECK: usize = 3;
pub const COMPARE: usize = 4;
pub const SERIES: usize = 5;

/// The keys that go to each screen.
pub static KEYS: LazyLock<Section> = LazyLock::new(|| {
    let digit = |place: usize| &"123456789"[place..=place];
    let bindings = ALL
        .iter()
        .enumerate()
        .map(|(place, screen)| bind(digit(place), Action::Show(place), "", screen.help));
    Section { title: "Screens", bindings: Vec::from_iter(bindings).leak() }
});
