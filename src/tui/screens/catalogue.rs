//! Every key binding of the explorer, with the actions that navigate to where it applies.

use crate::tui::dialogs::actions::KeySection;
use crate::tui::dialogs::picker;
use crate::tui::events::action::{Action, Tab};
use crate::tui::events::keymap::{self, Section};
use crate::tui::inspector::keys;
use crate::tui::screens;

/// Returns all sections of key bindings, in the order of the manual.
pub fn chapters() -> Vec<KeySection> {
    let mut chapters = Vec::new();
    let mut add = |section: &'static Section, navigation: &[Action]| {
        if !chapters.iter().any(|chapter: &KeySection| std::ptr::eq(chapter.section, section)) {
            chapters.push(KeySection { section, navigation: Some(navigation.into()) });
        }
    };
    for section in [&keymap::MODELS, &*screens::KEYS, &keymap::EVERYWHERE] {
        add(section, &[]);
    }
    for (place, screen) in screens::ALL.iter().enumerate() {
        for &section in screen.keys {
            add(section, &[Action::Show(place)]);
        }
    }
    let to_tensors = Action::Show(screens::TENSORS);
    add(&keymap::CHANGES, &[to_tensors]);
    add(&keys::VIEWS, &[to_tensors]);
    for tab in Tab::ALL {
        if let Some(section) = keys::of(tab) {
            add(section, &[to_tensors, Action::ShowTab(tab), Action::OtherPane]);
        }
    }
    add(&picker::KEYS, &[Action::Open]);
    add(&keys::PAIR, &[Action::Show(screens::COMPARE)]);
    chapters.push(KeySection { section: &keymap::DIALOG, navigation: None });
    chapters
}
