//! What each action does on a screen.

use crate::tui::action::{Action, Aspect, Motion, Pane, Screen, Tab};
use crate::tui::app::{self, App, Prompt};
use crate::tui::canvas::{Drawn, Extent};
use crate::tui::dialogs::Dialog;
use crate::tui::dialogs::help::Help;
use crate::tui::dialogs::picker::Picker;
use crate::tui::effect::Effect;
use crate::{human, shape};

impl App {
    pub(super) fn act(&mut self, action: Action, drawn: &Drawn) {
        let [list, detail, _] = drawn.extents;
        let is_inside = self.focus == Pane::Detail;
        match action {
            Action::Quit | Action::Interrupt => self.quit(),
            Action::Suspend => self.effects.push(Effect::Suspend),
            Action::Help => self.dialogs.push(Dialog::Help(Help::new(self.contexts()))),
            Action::Jobs => self.dialogs.push(Dialog::Jobs(Default::default())),
            Action::Open => self.dialogs.push(Dialog::Picker(Picker::new(Vec::new()))),
            Action::CancelJob => self.running_job().iter().for_each(|job| job.cancel()),
            Action::Show(screen) => self.show(screen),
            Action::OtherPane => self.focus = if is_inside { Pane::List } else { Pane::Detail },
            Action::Enlarge => self.is_enlarged ^= true,
            Action::Back => self.go_back(),
            Action::Filter => self.start_filter(),
            Action::GoTo => {
                self.prompt = Some(Prompt { is_index: true, input: Default::default(), complaint: None })
            }
            Action::Close => self.close_model(),
            Action::StepModel(by) => self.step_model(by),
            Action::Reload => self.reload(false),
            Action::ToggleRaw => self.reload(true),
            Action::Scan => {
                self.model_mut().into_iter().for_each(|model| model.list.statistics_first ^= true);
                self.scan();
            }
            Action::Pin => self.pin(),
            Action::Export | Action::Cast | Action::Compare | Action::SaveImage => {
                self.open_form(action, detail)
            }
            Action::Copy
                if is_inside
                    && matches!(self.inspector.tab, Tab::Values | Tab::Bytes)
                    && self.target().is_some() =>
            {
                self.inspect(action, detail)
            }
            Action::Copy => self.copy_name(),
            Action::Move(_) | Action::Pick(_) | Action::PickCell(..) | Action::Enter if is_inside => {
                match self.screen {
                    Screen::Metadata => self.on_screen(action, detail),
                    _ => self.inspect(action, detail),
                }
            }
            Action::Move(Motion::Right) | Action::Enter if self.has_detail() => self.focus = Pane::Detail,
            Action::Move(_) | Action::Pick(_) | Action::PickCell(..) | Action::Enter => {
                self.on_screen(action, list)
            }
            Action::Mark
            | Action::MarkAll
            | Action::Flatten
            | Action::FoldAll
            | Action::Sort
            | Action::SortBy(_)
            | Action::Reverse => self.on_screen(action, list),
            Action::HideEqual | Action::Metric | Action::ShowAspect(_) => self.on_screen(action, list),
            _ => self.inspect(action, detail),
        }
    }

    pub(super) fn show(&mut self, screen: Screen) {
        (self.screen, self.focus) = (screen, Pane::List);
        match screen {
            Screen::Map => self.model_mut().into_iter().for_each(|model| model.make_map()),
            Screen::Check => self.scan(),
            _ => {}
        }
    }

    /// Undoes the latest kind of narrowing that is in force.
    fn go_back(&mut self) {
        let has_search = match (self.screen, self.model(), &self.compare) {
            (Screen::Metadata, Some(model), _) => !model.metadata.search(self.focus).is_empty(),
            (Screen::Compare, _, Some(compare)) => {
                self.focus == Pane::List && !compare.filter.text.is_empty()
            }
            _ => false,
        };
        if has_search {
            _ = self.set_filter("");
        } else if self.inspector.drop_selection() || std::mem::take(&mut self.is_enlarged) {
        } else if self.focus == Pane::Detail {
            self.focus = Pane::List;
        } else if let Some(compare) = self
            .compare
            .as_mut()
            .filter(|compare| self.screen == Screen::Compare && compare.aspect != Aspect::Table)
        {
            compare.apply(Action::ShowAspect(Aspect::Table), Extent::default());
        } else if self.screen != Screen::Tensors {
            self.show(Screen::Tensors);
        } else if self.pinned.take().is_none() {
            self.model_mut().into_iter().for_each(|model| model.list.clear());
        }
    }

    fn inspect(&mut self, action: Action, extent: Extent) {
        let target = app::target(
            self.screen,
            self.models.get(self.current),
            self.compare.as_ref(),
            self.inspector.side,
        );
        if let Some(errand) = target.and_then(|target| self.inspector.apply(action, &target, extent)) {
            self.launch(errand);
        }
    }

    fn on_screen(&mut self, action: Action, extent: Extent) {
        if let (Screen::Compare, Some(compare)) = (self.screen, &mut self.compare) {
            return if action == Action::Enter { compare.open_cell() } else { compare.apply(action, extent) };
        }
        let Some(model) = self.models.get_mut(self.current) else { return };
        match (self.screen, action, &mut model.map) {
            (Screen::Tensors, ..) => model.list.apply(action, extent),
            (Screen::Metadata, ..) => model.metadata.apply(action, self.focus, extent),
            (Screen::Map, Action::Enter, Some(map)) => {
                let entry = map.view.current().map(|cell| cell.0);
                self.reveal(entry, None);
            }
            (Screen::Map, Action::Metric, Some(map)) => {
                map.next_measure();
                let needs_scan = map.needs_scan();
                model.refresh();
                if needs_scan {
                    self.scan();
                }
            }
            (Screen::Map, _, Some(map)) => map.view.apply(action, extent),
            (Screen::Check, Action::Enter, _) => {
                let Some(problem) = model.findings.current() else { return };
                let entry =
                    problem.tensor.as_ref().and_then(|name| model.checkpoint.named(name).first().copied());
                let strides = entry
                    .map(|entry| shape::strides(&model.checkpoint.entries[entry].shape))
                    .unwrap_or_default();
                let position = problem
                    .index
                    .as_ref()
                    .map(|index| index.iter().zip(strides).map(|(at, stride)| at * stride).sum());
                self.reveal(entry, position);
            }
            (Screen::Check, ..) => {
                model.findings.cursor.apply(action, extent.rows, model.findings.problems.len())
            }
            _ => {}
        }
    }

    /// Goes to a tensor in the list, and to one of its values.
    fn reveal(&mut self, entry: Option<usize>, position: Option<u64>) {
        let (Some(entry), Some(model)) = (entry, self.model_mut()) else { return };
        model.list.reveal(entry);
        self.show(Screen::Tensors);
        self.follow_cursor();
        if let Some((id, position)) = self.target().map(|target| target.id).zip(position) {
            self.inspector.reveal(id, position);
            self.focus = Pane::Detail;
        }
    }

    fn copy_name(&mut self) {
        let Some(model) = self.model() else { return };
        let text = match (self.screen, &self.compare) {
            (Screen::Compare, Some(compare)) => {
                compare.current().map(|pair| compare.comparison.pairs[pair].name().into())
            }
            (Screen::Metadata, _) => model.metadata.current().map(|(key, value)| {
                if self.focus == Pane::Detail { value.to_string() } else { key.to_string() }
            }),
            (Screen::Check, _) => model.findings.current().map(ToString::to_string),
            (Screen::Map, _) => model
                .map
                .as_ref()
                .and_then(|map| Some(model.checkpoint.entries[map.view.current()?.0].name.to_string())),
            _ => model.list.current_name().map(Into::into),
        };
        let is_prose = self.screen == Screen::Metadata && self.focus == Pane::Detail;
        if let Some(text) = text {
            self.copy(if is_prose { human::printable_lines(&text) } else { human::printable(&text) }.into());
        }
    }
}
