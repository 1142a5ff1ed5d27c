//! Keys as data. The tables feed dispatch, the footer, the list of actions and `docs/explorer.md`.
//!
//! The keys that apply on every screen are here. A screen keeps its own beside its code.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::action::{Action, Motion};

pub struct Section {
    pub title: &'static str,
    pub bindings: &'static [Binding],
}

pub struct Binding {
    /// The names of the keys, separated by spaces. The first is the one that the footer shows.
    pub keys: &'static str,
    pub action: Action,
    /// A short label for the footer. If it is empty, the footer leaves the key out.
    pub hint: &'static str,
    pub help: &'static str,
}

impl Binding {
    pub fn first_key(&self) -> &'static str {
        self.keys.split(' ').next().unwrap_or("")
    }
}

pub const fn bind(keys: &'static str, action: Action, hint: &'static str, help: &'static str) -> Binding {
    Binding { keys, action, hint, help }
}

#[rustfmt::skip]
pub static EVERYWHERE: Section = Section { title: "Everywhere", bindings: &[
    bind("↑ k", Action::Move(Motion::Up), "", "move up"),
    bind("↓ j", Action::Move(Motion::Down), "", "move down"),
    bind("← h", Action::Move(Motion::Left), "", "move left, or fold a group"),
    bind("→ l", Action::Move(Motion::Right), "", "move right, or unfold a group"),
    bind("PgUp Ctrl-U", Action::Move(Motion::PageUp), "", "a page up"),
    bind("PgDn Ctrl-D", Action::Move(Motion::PageDown), "", "a page down"),
    bind("g Home", Action::Move(Motion::First), "", "to the first"),
    bind("G End", Action::Move(Motion::Last), "", "to the last"),
    bind("Enter", Action::Enter, "", "open what is under the cursor"),
    bind("Esc", Action::Back, "", "go back, or clear the filter or the marks"),
    bind("Tab", Action::OtherPane, "", "to the other pane"),
    bind("z", Action::Enlarge, "", "let this pane fill the screen"),
    bind("y", Action::Copy, "", "copy the name or the value to the clipboard"),
    bind("J", Action::Jobs, "", "list the jobs"),
    bind("x", Action::CancelJob, "", "cancel the running job"),
    bind("? Ctrl-P", Action::Help, "all actions", "search all actions, and run one"),
    bind("q", Action::Quit, "quit", "quit"),
    bind("Ctrl-C", Action::Interrupt, "", "quit, even from a dialog"),
    bind("Ctrl-Z", Action::Suspend, "", "suspend"),
]};

#[rustfmt::skip]
pub static MODELS: Section = Section { title: "Models", bindings: &[
    bind("c", Action::Cast, "cast", "cast, quantize, shard or convert to GGUF"),
    bind("d", Action::Compare, "compare", "compare with another model, an adapter or a dump"),
    bind("A", Action::Merge, "", "apply an adapter (LoRA) to its base, and merge it"),
    bind("I", Action::ChooseImportance, "", "weigh errors by an importance matrix (imatrix)"),
    bind("o", Action::Open, "open", "the library: open another model, or a training run"),
    bind("}", Action::StepModel(1), "", "the next model or checkpoint, at the same tensor"),
    bind("{", Action::StepModel(-1), "", "the previous model or checkpoint"),
    bind("w", Action::Close, "", "close this model, the comparison or the series"),
    bind("r", Action::Reload, "", "reload from disk"),
    bind("R", Action::ToggleRaw, "", "show packed weights as their stored parts, or as weights"),
]};

#[rustfmt::skip]
pub static CHANGES: Section = Section { title: "Pending changes", bindings: &[
    bind("u", Action::Undo, "", "undo the last edit"),
    bind("W", Action::WriteChanges, "", "write the edits, to a copy or in place"),
]};

#[rustfmt::skip]
pub static DIALOG: Section = Section { title: "Dialogs", bindings: &[
    bind("Enter", Action::Enter, "go", "do it"),
    bind("↑ BackTab", Action::Move(Motion::Up), "", "the previous field or row"),
    bind("↓", Action::Move(Motion::Down), "", "the next field or row"),
    bind("←", Action::Move(Motion::Left), "", "the previous choice, or the folder above"),
    bind("→", Action::Move(Motion::Right), "", "the next choice, or into the folder"),
    bind("PgUp", Action::Move(Motion::PageUp), "", "a page up"),
    bind("PgDn", Action::Move(Motion::PageDown), "", "a page down"),
    bind("Tab", Action::Complete, "", "complete a path, or go to the next field"),
    bind("Ctrl-Y", Action::Copy, "", "copy the equivalent command; y does too, outside a text field"),
    bind("Esc", Action::Back, "close", "close it"),
]};

/// Returns the name of `key` as the binding tables spell it, such as `Ctrl-S` or `PgUp`.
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

/// Returns the first binding of `key` in `sections`.
pub fn binding_of(sections: &[&'static Section], key: &str) -> Option<&'static Binding> {
    let mut bindings = sections.iter().flat_map(|section| section.bindings);
    bindings.find(|binding| binding.keys.split(' ').any(|name| name == key))
}

pub fn lookup(sections: &[&'static Section], key: &str) -> Option<Action> {
    binding_of(sections, key).map(|binding| binding.action)
}
