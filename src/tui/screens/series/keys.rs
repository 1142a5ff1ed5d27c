//! The commands of the Series screen, and their keys.

use crate::tui::events::action::{Action, ScreenCommand};
use crate::tui::events::keymap::{Section, bind};

#[derive(Clone, Copy)]
pub enum SeriesAction {
    NextMeasure,
    Sort,
    Fold,
    FoldAll,
    GoToTrouble,
    OpenStep,
    Against,
    Save,
    MeasureQuality,
    ToggleQuality,
}

impl ScreenCommand for SeriesAction {}

#[rustfmt::skip]
pub static KEYS: Section = Section { title: "Series", bindings: &[
    bind("Enter", Action::Enter, "compare", "compare this checkpoint with the one before, or with the reference, at this tensor"),
    bind("v", Action::own(&SeriesAction::NextMeasure), "measure", "colour by change, norm, largest value or NaN and Inf"),
    bind("Space", Action::own(&SeriesAction::Fold), "unfold", "unfold or fold the group"),
    bind("*", Action::own(&SeriesAction::FoldAll), "", "unfold or fold all groups"),
    bind("s", Action::own(&SeriesAction::Sort), "sort", "the highest in this column first, or the groups again"),
    bind("e", Action::own(&SeriesAction::Save), "save", "save the series as Markdown, CSV or JSON"),
    bind("Q", Action::own(&SeriesAction::MeasureQuality), "quality", "have llama.cpp measure each model's quality on a text"),
    bind("P", Action::own(&SeriesAction::ToggleQuality), "", "plot the measured quality against size, or show the tensors again"),
    bind("a", Action::own(&SeriesAction::Against), "against", "measure from a reference model, or from the checkpoint before"),
    bind("t", Action::own(&SeriesAction::OpenStep), "tensor", "open this checkpoint in the tensor list"),
    bind("n", Action::own(&SeriesAction::GoToTrouble), "", "to where the run first went wrong"),
    bind("/", Action::Search, "filter", "filter, as in the tensor list"),
]};
