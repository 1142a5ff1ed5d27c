//! The keys of the inspector's views.

use crate::tui::events::action::{Action, Landmark, Tab};
use crate::tui::events::keymap::{Section, bind};

#[rustfmt::skip]
pub static VIEWS: Section = Section { title: "Views of a tensor", bindings: &[
    bind("]", Action::StepTab(1), "next view", "the next view: values, heatmap (a picture), rows, bytes, precision, spectrum, heads or experts"),
    bind("[", Action::StepTab(-1), "", "the previous view"),
    bind("F", Action::Fetch, "", "download a large remote tensor for this view"),
]};

#[rustfmt::skip]
pub static HISTOGRAM: Section = Section { title: "Histogram", bindings: &[
    bind("L", Action::ToggleScale, "log", "log or linear counts"),
    bind("+", Action::Zoom(1), "zoom", "zoom in; left and right then pan"),
    bind("-", Action::Zoom(-1), "", "zoom out"),
    bind("0", Action::WholeRange, "", "the full range, or the range without the tails"),
]};

#[rustfmt::skip]
pub static VALUES: Section = Section { title: "Values and bytes", bindings: &[
    bind(":", Action::GoTo, "go to", "go to an index, such as 12,-1"),
    bind("m", Action::Jump(Landmark::Least), "min", "to the least value"),
    bind("M", Action::Jump(Landmark::Greatest), "max", "to the greatest value"),
    bind("n", Action::Jump(Landmark::NextNonFinite), "next NaN", "to the next NaN or infinity"),
    bind("^ 0", Action::RowStart, "", "to the start of the row"),
    bind("$", Action::RowEnd, "", "to the end of the row"),
    bind(">", Action::StepSlice(1), "", "the next head, expert or token, or else slice"),
    bind("<", Action::StepSlice(-1), "", "the previous head, expert, token or slice"),
    bind("v", Action::Select, "select", "start or drop a block to export"),
]};

#[rustfmt::skip]
pub static HEATMAP: Section = Section { title: "Heatmap", bindings: &[
    bind("+ =", Action::Zoom(1), "zoom", "zoom in on the cursor"),
    bind("-", Action::Zoom(-1), "out", "zoom out"),
    bind("0", Action::WholeRange, "", "the whole matrix"),
    bind("Enter", Action::Enter, "values", "to the largest value under the cursor"),
    bind("p", Action::Pooling, "pooling", "cells show the RMS, the largest magnitude or the mean; a convolution, its filters too"),
    bind("L", Action::ToggleScale, "scale", "stretch the colours to the largest cell, or to the typical ones; one scale for all filters, or one each"),
    bind(">", Action::StepSlice(1), "next", "the next head, expert, token, filter or slice"),
    bind("<", Action::StepSlice(-1), "", "the previous one"),
    bind("i", Action::SaveImage, "png", "save the picture as a PNG image, with axes and a legend"),
]};

#[rustfmt::skip]
pub static PAIR: Section = Section { title: "A compared pair", bindings: &[
    bind("b", Action::NextSide, "A/B/A−B", "show A, B or their difference"),
    bind("D", Action::Jump(Landmark::LargestDifference), "largest diff", "to the largest difference"),
]};

/// Returns the keys that a view has of its own.
pub fn of(tab: Tab) -> Option<&'static Section> {
    match tab {
        Tab::Overview => Some(&HISTOGRAM),
        Tab::Values | Tab::Bytes => Some(&VALUES),
        Tab::Heatmap => Some(&HEATMAP),
        Tab::Rows => Some(&super::rows::KEYS),
        Tab::Groups => Some(&super::groups::KEYS),
        Tab::Precision | Tab::Spectrum => None,
    }
}
