//! The commands of the Compare screen, and their keys.

use crate::analysis::groups::GroupBy;
use crate::tui::events::action::{Action, ScreenCommand};
use crate::tui::events::keymap::{Section, bind};

/// A view of a comparison.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CompareView {
    Table,
    Unpaired,
    Map,
    /// The map of the change by head or by expert.
    Groups(GroupBy),
    Metadata,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CompareAction {
    Show(CompareView),
    Sort,
    Reverse,
    HideEqual,
    FirstFault,
    /// Moves the cursor to side A (0) or B (1) of the unpaired tensors.
    Side(usize),
    NextMetric,
    NextMap,
    SaveReport,
    MeasureQuality,
    ShowRanks,
    Extract,
}

impl ScreenCommand for CompareAction {}

#[rustfmt::skip]
pub static COMPARISON: Section = Section { title: "Comparison", bindings: &[
    bind("/", Action::Search, "filter", "filter, as in the tensor list"),
    bind("s", Action::own(&CompareAction::Sort), "sort", "sort by the next column"),
    bind("S", Action::own(&CompareAction::Reverse), "", "reverse the order"),
    bind("H", Action::own(&CompareAction::HideEqual), "hide equal", "hide or show the pairs that match"),
    bind("f", Action::own(&CompareAction::FirstFault), "first to differ", "sort by the file's own order, and go to the first pair that differs"),
    bind("t", Action::own(&CompareAction::Show(CompareView::Table)), "", "the table of pairs"),
    bind("u", Action::own(&CompareAction::Show(CompareView::Unpaired)), "", "added, removed and reshaped tensors, side by side"),
    bind("m", Action::own(&CompareAction::NextMap), "", "the map of the difference by role; again, by head and by expert"),
    bind("i", Action::own(&CompareAction::Show(CompareView::Metadata)), "", "the settings, tokenizer and metadata that changed"),
    bind("K", Action::own(&CompareAction::ShowRanks), "", "the map of the energy that a low rank keeps of each change"),
    bind("Q", Action::own(&CompareAction::MeasureQuality), "quality", "have llama.cpp measure the quality of B against A on a text"),
    bind("E", Action::own(&CompareAction::Extract), "", "extract the change from A to B as a PEFT adapter"),
    bind("e", Action::own(&CompareAction::SaveReport), "save report", "save the report as CSV, JSON or Markdown"),
]};

#[rustfmt::skip]
pub static UNPAIRED: Section = Section { title: "Unpaired tensors", bindings: &[
    bind("← h", Action::own(&CompareAction::Side(0)), "", "to the tensors of A"),
    bind("→ l", Action::own(&CompareAction::Side(1)), "B's side", "to the tensors of B"),
]};

#[rustfmt::skip]
pub static MAP: Section = Section { title: "Map of a difference", bindings: &[
    bind("v", Action::own(&CompareAction::NextMetric), "colour by", "colour by the next measure"),
    bind("Enter", Action::Enter, "open", "open the pair"),
]};

#[rustfmt::skip]
pub static RANKS: Section = Section { title: "Map of ranks", bindings: &[
    bind("v", Action::own(&CompareAction::NextMetric), "rank", "colour by the next rank"),
    bind("E", Action::own(&CompareAction::Extract), "extract", "extract the change as a PEFT adapter of this rank"),
    bind("Enter", Action::Enter, "open", "open the pair"),
]};

#[rustfmt::skip]
pub static CHOICE: Section = Section { title: "Choosing a comparison", bindings: &[
    bind("Enter", Action::Enter, "compare", "compare with the model under the cursor"),
]};
