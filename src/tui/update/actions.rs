//! Hands each action to the part of the explorer that it is for.

use crossterm::event::Event;

use crate::human;
use crate::tui::action::{Action, Motion, Pane};
use crate::tui::app::{App, Prompt, Question};
use crate::tui::canvas::{Drawn, Extent};
use crate::tui::dialogs::actions::ActionList;
use crate::tui::dialogs::{Dialog, adapter, cast, compare, importance, save};
use crate::tui::effect::Effect;
use crate::tui::inspector::Inspector;
use crate::tui::screen::Intent;
use crate::tui::{catalogue, screens};

impl App {
    pub(super) fn act(&mut self, action: Action, drawn: &Drawn) {
        let [list, detail, _] = drawn.extents;
        match action {
            Action::Move(_) | Action::Pick(_) | Action::PickCell(..) | Action::SortBy(_) | Action::Enter => {
                self.act_in_pane(action, drawn)
            }
            Action::Own(_) if Inspector::owns(action) => self.inspect(action, detail),
            Action::Own(_) => self.act_on_screen(action, list),
            Action::Search => self.start_search(),
            Action::Copy => self.copy_under_cursor(detail),
            // Only a dialog completes anything.
            Action::Complete => {}

            Action::Back => self.go_back(),
            Action::OtherPane | Action::Enlarge => self.arrange_panes(action),
            Action::Show(screen) => self.show(screen),
            Action::Help => {
                self.dialogs.push(Dialog::Actions(ActionList::new(catalogue::chapters(), &self.keys())))
            }
            Action::Quit | Action::Interrupt => self.quit(),
            Action::Suspend => self.effects.push(Effect::Suspend),
            Action::Jobs => self.dialogs.push(Dialog::Jobs(Default::default())),
            Action::CancelJob => self.cancel_running_job(),

            Action::Open => self.open_picker(),
            Action::Close => self.close(),
            Action::StepModel(by) => self.step_model(by),
            Action::Reload => self.reload(),
            Action::ToggleRaw => self.toggle_raw(),
            Action::Cast | Action::Merge if let Some(adapted) = self.adapted_on_show() => {
                self.offer_to_merge(adapted)
            }
            Action::Cast => self.open_form(|desk| Some(cast::form(&desk.workspace))),
            Action::Merge => self.open_form(|desk| Some(adapter::form(&desk.workspace))),
            Action::Compare => self.open_form(|desk| Some(compare::form(&desk.workspace))),
            Action::Undo => self.undo(),
            Action::WriteChanges => self.offer_to_write(),
            Action::ChooseImportance => self.open_form(|desk| Some(importance::form(&desk.workspace))),

            Action::GoTo => self.prompt = Some(Prompt::asking(Question::Index)),
            Action::SaveImage => self.open_form(|desk| {
                let target = desk.target()?;
                let image = desk.inspector.image(&target, detail)?;
                let inputs = desk.workspace.models().iter().map(|model| model.checkpoint.clone());
                Some(save::image_form(target.name, image, inputs.collect()))
            }),
            Action::ShowTab(_)
            | Action::StepTab(_)
            | Action::Fetch
            | Action::Zoom(_)
            | Action::WholeRange
            | Action::ToggleScale
            | Action::NextSide
            | Action::RowStart
            | Action::RowEnd
            | Action::StepSlice(_)
            | Action::Jump(_)
            | Action::Select
            | Action::Pooling => self.inspect(action, detail),
        }
    }

    /// A motion, a click or Enter, for the pane that has the focus.
    fn act_in_pane(&mut self, action: Action, drawn: &Drawn) {
        let Some(desk) = &mut self.desk else { return };
        let extent = drawn.extents[desk.focus as usize];
        let leads_inward = matches!(action, Action::Enter | Action::Move(Motion::Right));
        if desk.is_in_inspector() {
            self.inspect(action, extent);
        } else if leads_inward && desk.focus == Pane::List && desk.has_detail() {
            desk.focus = Pane::Detail;
        } else {
            self.act_on_screen(action, extent);
        }
    }

    fn act_on_screen(&mut self, action: Action, extent: Extent) {
        let Some(desk) = &mut self.desk else { return };
        let intents = desk.take_turn(extent, |screen, turn| screen.act(action, turn));
        self.follow_intents(intents);
    }

    /// Hands the screen a paste, or a key that is typed into it.
    pub(super) fn take_text(&mut self, event: &Event) {
        let Some(desk) = &mut self.desk else { return };
        let intents = desk.take_turn(Extent::default(), |screen, turn| screen.take_text(event, turn));
        self.follow_intents(intents);
    }

    pub(super) fn end_search(&mut self) {
        let Some(desk) = &mut self.desk else { return };
        let intents = desk.take_turn(Extent::default(), |screen, turn| screen.search_ended(turn));
        self.follow_intents(intents);
    }

    fn inspect(&mut self, action: Action, extent: Extent) {
        let Some(desk) = &mut self.desk else { return };
        if let Some(errand) = desk.inspect(action, extent) {
            self.launch(errand);
        }
    }

    pub(super) fn show(&mut self, screen: usize) {
        let Some(desk) = &mut self.desk else { return };
        let intents = desk.show(screen);
        self.follow_intents(intents);
    }

    fn follow_intents(&mut self, intents: Vec<Intent>) {
        for intent in intents {
            match intent {
                Intent::Launch(errand) => self.launch(errand),
                Intent::Open(form) => self.dialogs.push(Dialog::Form(form)),
                Intent::Say(message, style) => self.say(message, style),
                Intent::AskSize => self.prompt = Some(Prompt::asking(Question::Size)),
                Intent::ShowTensor(position) => self.show_tensor(position),
                Intent::ShowNearestRows(row) => self.show_nearest_rows(row),
                Intent::Copy(text) => self.copy(text),
            }
        }
    }

    fn show_tensor(&mut self, position: Option<u64>) {
        self.show(screens::TENSORS);
        let Some(desk) = &mut self.desk else { return };
        if let (Some(id), Some(position)) = (desk.target().map(|target| target.id), position) {
            desk.inspector.reveal(id, position);
            desk.focus = Pane::Detail;
        }
    }

    fn show_nearest_rows(&mut self, row: u64) {
        self.show(screens::TENSORS);
        let Some(desk) = &mut self.desk else { return };
        desk.inspector.show_nearest_rows(row);
        desk.focus = Pane::Detail;
    }

    fn arrange_panes(&mut self, action: Action) {
        let Some(desk) = &mut self.desk else { return };
        if action == Action::Enlarge {
            desk.is_enlarged = !desk.is_enlarged;
        } else {
            desk.focus = if desk.focus == Pane::List { Pane::Detail } else { Pane::List };
        }
    }

    /// Undoes the latest kind of narrowing that is in force.
    fn go_back(&mut self) {
        let Some(desk) = &mut self.desk else { return };
        if desk.search().is_some_and(|text| !text.is_empty()) {
            _ = desk.set_search("");
            return self.end_search();
        }
        if desk.inspector.drop_selection() {
            return;
        }
        if desk.is_enlarged {
            desk.is_enlarged = false;
            return;
        }
        if desk.focus == Pane::Detail {
            desk.focus = Pane::List;
            return;
        }
        let mut went_back = false;
        let intents = desk.take_turn(Extent::default(), |screen, turn| went_back = screen.back(turn));
        self.follow_intents(intents);
        if !went_back {
            self.show(screens::TENSORS);
        }
    }

    fn copy_under_cursor(&mut self, detail: Extent) {
        let Some(desk) = &self.desk else { return };
        if desk.is_in_inspector() && desk.inspector.is_on_value() {
            return self.inspect(Action::Copy, detail);
        }
        let Some(text) = desk.screen().text_under_cursor(&desk.workspace, desk.focus) else { return };
        // A line break in a name would run a command where it is pasted. A template needs its own.
        let is_prose = desk.focus == Pane::Detail && !desk.is_in_inspector();
        self.copy(if is_prose { human::printable_lines(&text) } else { human::printable(&text) }.into());
    }
}
