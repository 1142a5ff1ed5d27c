//! Hands each action to the part of the explorer that it is for.

use crossterm::event::Event;

use crate::display::human;
use crate::tui::app::{App, Prompt, Question};
use crate::tui::dialogs::actions::ActionList;
use crate::tui::dialogs::{Dialog, adapter, cast, compare, importance, save};
use crate::tui::drawing::canvas::{Drawn, PaneSize};
use crate::tui::events::action::{Action, Motion, Pane};
use crate::tui::events::effect::Effect;
use crate::tui::inspector::Inspector;
use crate::tui::screens::screen::Intent;
use crate::tui::screens::{self, catalogue};

impl App {
    pub(super) fn act(&mut self, action: Action, drawn: &Drawn) {
        let [list, detail, _] = drawn.pane_sizes;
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
            Action::Cast | Action::Merge if let Some(adapted) = self.shown_adapted_model() => {
                self.offer_to_merge(adapted)
            }
            Action::Cast => self.open_form(|ui| Some(cast::form(&ui.workspace))),
            Action::Merge => self.open_form(|ui| Some(adapter::form(&ui.workspace))),
            Action::Compare => self.open_form(|ui| Some(compare::form(&ui.workspace))),
            Action::Undo => self.undo(),
            Action::WriteChanges => self.offer_to_write(),
            Action::ChooseImportance => self.open_form(|ui| Some(importance::form(&ui.workspace))),

            Action::GoTo => self.prompt = Some(Prompt::asking(Question::Index)),
            Action::SaveImage => self.open_form(|ui| {
                let target = ui.target()?;
                let image = ui.inspector.image(&target, detail)?;
                let inputs = ui.workspace.models().iter().map(|model| model.checkpoint.clone());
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

    /// Passes a motion, a click or Enter to the pane that has the focus.
    fn act_in_pane(&mut self, action: Action, drawn: &Drawn) {
        let Some(ui) = &mut self.ui else { return };
        let pane_size = drawn.pane_sizes[ui.focus as usize];
        let leads_inward = matches!(action, Action::Enter | Action::Move(Motion::Right));
        if ui.is_in_inspector() {
            self.inspect(action, pane_size);
        } else if leads_inward && ui.focus == Pane::List && ui.has_detail() {
            ui.focus = Pane::Detail;
        } else {
            self.act_on_screen(action, pane_size);
        }
    }

    fn act_on_screen(&mut self, action: Action, pane_size: PaneSize) {
        let Some(ui) = &mut self.ui else { return };
        let intents = ui.update_screen(pane_size, |screen, context| screen.act(action, context));
        self.follow_intents(intents);
    }

    /// Hands the screen a paste, or a key that is typed into it.
    pub(super) fn take_text(&mut self, event: &Event) {
        let Some(ui) = &mut self.ui else { return };
        let intents =
            ui.update_screen(PaneSize::default(), |screen, context| screen.take_text(event, context));
        self.follow_intents(intents);
    }

    pub(super) fn end_search(&mut self) {
        let Some(ui) = &mut self.ui else { return };
        let intents = ui.update_screen(PaneSize::default(), |screen, context| screen.search_ended(context));
        self.follow_intents(intents);
    }

    fn inspect(&mut self, action: Action, pane_size: PaneSize) {
        let Some(ui) = &mut self.ui else { return };
        if let Some(job_request) = ui.inspect(action, pane_size) {
            self.launch(job_request);
        }
    }

    pub(super) fn show(&mut self, screen: usize) {
        let Some(ui) = &mut self.ui else { return };
        let intents = ui.show(screen);
        self.follow_intents(intents);
    }

    fn follow_intents(&mut self, intents: Vec<Intent>) {
        for intent in intents {
            match intent {
                Intent::Launch(job_request) => self.launch(job_request),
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
        let Some(ui) = &mut self.ui else { return };
        if let (Some(id), Some(position)) = (ui.target().map(|target| target.id), position) {
            ui.inspector.reveal(id, position);
            ui.focus = Pane::Detail;
        }
    }

    fn show_nearest_rows(&mut self, row: u64) {
        self.show(screens::TENSORS);
        let Some(ui) = &mut self.ui else { return };
        ui.inspector.show_nearest_rows(row);
        ui.focus = Pane::Detail;
    }

    fn arrange_panes(&mut self, action: Action) {
        let Some(ui) = &mut self.ui else { return };
        if action == Action::Enlarge {
            ui.is_enlarged = !ui.is_enlarged;
        } else {
            ui.focus = if ui.focus == Pane::List { Pane::Detail } else { Pane::List };
        }
    }

    /// Handles Esc by undoing the first that applies: a search, a selection, an enlarged pane, the focus on the detail
    /// pane, or the screen's own state. Otherwise it returns to the tensor list.
    fn go_back(&mut self) {
        let Some(ui) = &mut self.ui else { return };
        if ui.search().is_some_and(|text| !text.is_empty()) {
            _ = ui.set_search("");
            return self.end_search();
        }
        if ui.inspector.drop_selection() {
            return;
        }
        if ui.is_enlarged {
            ui.is_enlarged = false;
            return;
        }
        if ui.focus == Pane::Detail {
            ui.focus = Pane::List;
            return;
        }
        let mut went_back = false;
        let intents =
            ui.update_screen(PaneSize::default(), |screen, context| went_back = screen.back(context));
        self.follow_intents(intents);
        if !went_back {
            self.show(screens::TENSORS);
        }
    }

    fn copy_under_cursor(&mut self, detail: PaneSize) {
        let Some(ui) = &self.ui else { return };
        if ui.is_in_inspector() && ui.inspector.is_on_value() {
            return self.inspect(Action::Copy, detail);
        }
        let Some(text) = ui.screen().text_under_cursor(&ui.workspace, ui.focus) else { return };
        // A line break in a name would run a command where it is pasted. A template needs its own.
        let is_prose = ui.focus == Pane::Detail && !ui.is_in_inspector();
        self.copy(if is_prose { human::printable_lines(&text) } else { human::printable(&text) }.into());
    }
}
