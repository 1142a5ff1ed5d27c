//! The one table of keys. It feeds dispatch, the footer, help and `docs/explorer.md`.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::action::{Action, Aspect, Landmark, Motion, Screen};

/// Where a key applies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Context {
    Everywhere,
    Models,
    Tensors,
    Inspector,
    Histogram,
    Values,
    Heatmap,
    Map,
    Metadata,
    Check,
    Compare,
    Pair,
    Dialog,
}

pub struct Binding {
    /// Separated by spaces; the first is the one to show.
    pub keys: &'static str,
    pub action: Action,
    /// A word for the footer, or nothing.
    pub hint: &'static str,
    pub help: &'static str,
}

const fn bind(keys: &'static str, action: Action, hint: &'static str, help: &'static str) -> Binding {
    Binding { keys, action, hint, help }
}

#[rustfmt::skip]
pub const KEYMAP: &[(Context, &str, &[Binding])] = {
    use Action::*;
    &[
    (Context::Everywhere, "Everywhere", &[
        bind("↑ k", Move(Motion::Up), "", "move up"),
        bind("↓ j", Move(Motion::Down), "", "move down"),
        bind("← h", Move(Motion::Left), "", "move left, or fold a group"),
        bind("→ l", Move(Motion::Right), "", "move right, or unfold a group"),
        bind("PgUp Ctrl-U", Move(Motion::PageUp), "", "a page up"),
        bind("PgDn Ctrl-D", Move(Motion::PageDown), "", "a page down"),
        bind("g Home", Move(Motion::First), "", "to the first"),
        bind("G End", Move(Motion::Last), "", "to the last"),
        bind("Enter", Enter, "", "open what is under the cursor"),
        bind("Esc", Back, "", "go back, or clear the filter or the marks"),
        bind("Tab", OtherPane, "", "to the other pane"),
        bind("z", Enlarge, "", "let this pane fill the screen"),
        bind("1", Show(Screen::Tensors), "", "the tensors"),
        bind("2", Show(Screen::Map), "", "the map of layers"),
        bind("3", Show(Screen::Metadata), "", "the metadata"),
        bind("4", Show(Screen::Check), "", "check for damage, NaN and zero rows"),
        bind("5", Show(Screen::Compare), "", "the comparison"),
        bind("y", Copy, "", "copy the name or the value to the clipboard"),
        bind("J", Jobs, "", "list the jobs"),
        bind("x", CancelJob, "", "cancel the running job"),
        bind("?", Help, "help", "this help"),
        bind("q", Quit, "quit", "quit"),
        bind("Ctrl-C", Interrupt, "", "quit, even from a dialog"),
        bind("Ctrl-Z", Suspend, "", "suspend"),
    ]),
    (Context::Models, "Models", &[
        bind("e", Export, "export", "export the marked tensors, the group or the selected block"),
        bind("c", Cast, "cast", "cast or quantize into a new file"),
        bind("d", Compare, "compare", "compare with another model"),
        bind("o", Open, "open", "open another model"),
        bind("}", StepModel(1), "", "the next open model"),
        bind("{", StepModel(-1), "", "the previous open model"),
        bind("w", Close, "", "close this model, or the comparison"),
        bind("r", Reload, "", "reload from disk"),
        bind("R", ToggleRaw, "", "show packed weights as their stored parts, or as weights"),
        bind("t", Scan, "", "scan all values, and show or hide the columns of statistics"),
    ]),
    (Context::Tensors, "Tensor list", &[
        bind("/", Filter, "filter", "filter: words, globs, dtype:Q4_K, size>10M, rank:2, !not"),
        bind("Space", Mark, "mark", "mark the tensor or the group"),
        bind("a", MarkAll, "", "mark all that are listed, or none"),
        bind("f", Flatten, "", "a flat list, or the tree"),
        bind("*", FoldAll, "", "unfold or fold all groups"),
        bind("s", Sort, "sort", "sort by the next column"),
        bind("S", Reverse, "", "reverse the order"),
        bind("=", Pin, "", "choose this tensor, then another in any model, to compare them"),
    ]),
    (Context::Inspector, "Views of a tensor", &[
        bind("]", StepTab(1), "next view", "the next view"),
        bind("[", StepTab(-1), "", "the previous view"),
        bind("F", Fetch, "", "download a large remote tensor for this view"),
    ]),
    (Context::Histogram, "Histogram", &[
        bind("L", ToggleScale, "log", "log or linear counts"),
        bind("+", Zoom(1), "zoom", "zoom in; left and right then pan"),
        bind("-", Zoom(-1), "", "zoom out"),
        bind("0", WholeRange, "full range", "the full range, or the range without the tails"),
    ]),
    (Context::Values, "Values and bytes", &[
        bind(":", GoTo, "go to", "go to an index, such as 12,-1"),
        bind("m", Jump(Landmark::Least), "min", "to the least value"),
        bind("M", Jump(Landmark::Greatest), "max", "to the greatest value"),
        bind("n", Jump(Landmark::NextNonFinite), "next NaN", "to the next NaN or infinity"),
        bind("^ 0", RowStart, "", "to the start of the row"),
        bind("$", RowEnd, "", "to the end of the row"),
        bind(">", StepSlice(1), "", "the next slice of the leading dimensions"),
        bind("<", StepSlice(-1), "", "the previous slice"),
        bind("v", Select, "select", "start or drop a block to export"),
    ]),
    (Context::Heatmap, "Heatmap", &[
        bind("+ =", Zoom(1), "zoom", "zoom in on the cursor"),
        bind("-", Zoom(-1), "out", "zoom out"),
        bind("0", WholeRange, "", "the whole matrix"),
        bind("Enter", Enter, "values", "to the largest value under the cursor"),
        bind("p", Pooling, "pooling", "cells show the largest magnitude, the mean or the RMS"),
        bind("L", ToggleScale, "scale", "stretch the colours to the largest cell, or to the typical ones"),
        bind(">", StepSlice(1), "", "the next slice"),
        bind("<", StepSlice(-1), "", "the previous slice"),
        bind("i", SaveImage, "png", "save it as a PNG"),
    ]),
    (Context::Map, "Maps", &[
        bind("v", Metric, "colour by", "colour by the next measure"),
        bind("Enter", Enter, "open", "open the tensor or the pair"),
    ]),
    (Context::Metadata, "Metadata", &[
        bind("/", Filter, "search", "search the keys and values, or within one value"),
        bind("Tab", OtherPane, "other pane", "between the keys and the value"),
    ]),
    (Context::Check, "Check", &[
        bind("Enter", Enter, "go there", "go to the tensor, and to the first bad value"),
    ]),
    (Context::Compare, "Comparison", &[
        bind("/", Filter, "filter", "filter, as in the tensor list"),
        bind("s", Sort, "sort", "sort by the next column"),
        bind("S", Reverse, "", "reverse the order"),
        bind("H", HideEqual, "hide equal", "hide or show the pairs that match"),
        bind("t", ShowAspect(Aspect::Table), "", "the table of pairs"),
        bind("u", ShowAspect(Aspect::Unpaired), "", "added, removed and reshaped tensors"),
        bind("m", ShowAspect(Aspect::Map), "", "the map of the difference"),
        bind("i", ShowAspect(Aspect::Metadata), "", "the metadata that changed"),
        bind("e", Export, "save report", "save the report as JSON or CSV"),
    ]),
    (Context::Pair, "A compared pair", &[
        bind("b", NextSide, "A/B/A−B", "show A, B or their difference"),
        bind("D", Jump(Landmark::LargestDifference), "largest diff", "to the largest difference"),
    ]),
    (Context::Dialog, "Dialogs", &[
        bind("Enter", Enter, "go", "do it"),
        bind("↑ BackTab", Move(Motion::Up), "", "the previous field or row"),
        bind("↓", Move(Motion::Down), "", "the next field or row"),
        bind("←", Move(Motion::Left), "", "the previous choice, or the folder above"),
        bind("→", Move(Motion::Right), "", "the next choice, or into the folder"),
        bind("PgUp", Move(Motion::PageUp), "", "a page up"),
        bind("PgDn", Move(Motion::PageDown), "", "a page down"),
        bind("Tab", Complete, "", "complete a path, or go to the next field"),
        bind("Ctrl-Y", Copy, "", "copy the equivalent command; y does too, outside a text field"),
        bind("Esc", Back, "close", "close it"),
    ]),
    ]
};

/// How the table spells `key`.
pub fn name(key: KeyEvent) -> String {
    match key.code {
        KeyCode::Char(c) if key.modifiers.contains(KeyModifiers::CONTROL) => {
            format!("Ctrl-{}", c.to_ascii_uppercase())
        }
        KeyCode::Char(c) if key.modifiers.contains(KeyModifiers::ALT) => format!("Alt-{c}"),
        KeyCode::Char(' ') => "Space".into(),
        KeyCode::Char(c) => c.into(),
        KeyCode::Up => "↑".into(),
        KeyCode::Down => "↓".into(),
        KeyCode::Left => "←".into(),
        KeyCode::Right => "→".into(),
        KeyCode::PageUp => "PgUp".into(),
        KeyCode::PageDown => "PgDn".into(),
        other => format!("{other:?}"),
    }
}

/// Earlier contexts first.
pub fn bindings(contexts: &[Context]) -> impl Iterator<Item = &'static Binding> {
    contexts
        .iter()
        .flat_map(|&context| KEYMAP.iter().filter(move |section| section.0 == context))
        .flat_map(|section| section.2)
}

pub fn lookup(contexts: &[Context], key: &str) -> Option<Action> {
    bindings(contexts)
        .find(|binding| binding.keys.split(' ').any(|name| name == key))
        .map(|binding| binding.action)
}
