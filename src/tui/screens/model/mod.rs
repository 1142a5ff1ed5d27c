//! What the model is: its summary, and its maps of layers by role, by head and by expert.

mod roles;
mod summary;

use std::sync::Arc;

use ratatui::layout::Rect;

use roles::RoleMap;
use summary::SummaryView;

use crate::analysis::group_map::GroupMap;
use crate::analysis::groups::By;
use crate::anatomy::Summary;
use crate::checkpoint::Checkpoint;
use crate::description::Description;
use crate::error::Result;
use crate::request::writing::byte_size;
use crate::tui::action::{Action, Pane, ScreenCommand, cycled};
use crate::tui::canvas::Canvas;
use crate::tui::keymap::{Section, bind};
use crate::tui::screen::{Intent, Listing, Scene, Scope, Screen, Turn};
use crate::tui::theme;
use crate::tui::widgets::group_map::{self, GroupMapView};
use crate::tui::workspace::Workspace;

pub static LISTING: Listing = Listing {
    name: "Model",
    help: "the model: a summary of its parts, parameters and memory, and maps of its layers, heads and experts",
    scope: Scope::Model,
    keys: &[&KEYS, &SUMMARY_KEYS, &ROLE_KEYS, &group_map::KEYS],
    make: |workspace| Box::new(ModelScreen::new(workspace.model().checkpoint.clone())),
};

#[rustfmt::skip]
static KEYS: Section = Section { title: "Model", bindings: &[
    bind("]", Action::own(&Command::Step(1)), "next view", "the next view: summary, layers by role, by head, by expert"),
    bind("[", Action::own(&Command::Step(-1)), "", "the previous view"),
    bind("s", Action::own(&Command::Show(View::Summary)), "", "the summary: parts, parameters and memory (VRAM)"),
    bind("m", Action::own(&Command::Show(View::Roles)), "", "the map of layers by role"),
    bind("H", Action::own(&Command::Show(View::Groups(By::Head))), "", "the map of layers by attention head"),
    bind("E", Action::own(&Command::Show(View::Groups(By::Expert))), "", "the map of layers by expert"),
]};

#[rustfmt::skip]
static SUMMARY_KEYS: Section = Section { title: "Summary", bindings: &[
    bind("Enter", Action::Enter, "tensors", "list the tensors of this part"),
    bind("f", Action::own(&Command::AskMemory), "fit in…", "set the memory to fit in, such as 16GiB, for the longest context"),
    bind("+ =", Action::own(&Command::StepMemory(1)), "more memory", "fit in the next larger size"),
    bind("-", Action::own(&Command::StepMemory(-1)), "less", "fit in the next smaller size"),
]};

#[rustfmt::skip]
static ROLE_KEYS: Section = Section { title: "Layers by role", bindings: &[
    bind("v", Action::own(&Command::NextMeasure), "colour by", "colour by type, bits, spread, largest value, zeros, NaN or size"),
    bind("Enter", Action::Enter, "open", "open the tensor"),
]};

#[derive(Clone, Copy, PartialEq)]
enum View {
    Summary,
    Roles,
    Groups(By),
}

#[derive(Clone, Copy, PartialEq)]
enum Command {
    Show(View),
    Step(isize),
    AskMemory,
    StepMemory(i32),
    NextMeasure,
}

impl ScreenCommand for Command {}

struct ModelScreen {
    checkpoint: Arc<Checkpoint>,
    view: View,
    summary: Summary,
    summary_view: SummaryView,
    /// Made when it is first shown.
    roles: Option<RoleMap>,
    /// Those of heads and of experts, where the model has them.
    group_maps: Vec<GroupMapView>,
}

impl ModelScreen {
    fn new(checkpoint: Arc<Checkpoint>) -> Self {
        let layers = roles::layers_of(&checkpoint);
        let maps =
            [By::Head, By::Expert].into_iter().filter_map(|by| GroupMap::of_model(&checkpoint, &layers, by));
        Self {
            view: View::Summary,
            summary: Summary::of(&checkpoint),
            summary_view: SummaryView::default(),
            roles: None,
            group_maps: maps.map(GroupMapView::new).collect(),
            checkpoint,
        }
    }

    fn views(&self) -> Vec<View> {
        let of_groups = self.group_maps.iter().map(|map| View::Groups(map.by()));
        [View::Summary, View::Roles].into_iter().chain(of_groups).collect()
    }

    fn group_map(&self) -> Option<&GroupMapView> {
        self.group_maps.iter().find(|map| View::Groups(map.by()) == self.view)
    }

    fn group_map_mut(&mut self) -> Option<&mut GroupMapView> {
        self.group_maps.iter_mut().find(|map| View::Groups(map.by()) == self.view)
    }

    fn show(&mut self, view: View, turn: &mut Turn) {
        if let View::Groups(by) = view
            && !self.views().contains(&view)
        {
            return turn.say(format!("No {}s are known in this model", by.noun()), theme::WARNING);
        }
        // A map that is left would only hold up the next one.
        if let Some(map) = self.group_map_mut() {
            map.stop_reading();
        }
        self.view = view;
        self.sync(turn.workspace);
        self.entered(turn);
    }

    fn navigate(&mut self, action: Action, turn: &mut Turn) {
        match (self.view, action) {
            (View::Summary, Action::Enter) => {
                if let Some(part) = self.summary_view.parts.current(&self.summary.parts, turn.extent.columns)
                {
                    turn.show_part(part);
                }
            }
            (View::Summary, _) => self.summary_view.parts.apply(action, &self.summary.parts, turn.extent),
            (View::Roles, _) => self.roles.iter_mut().for_each(|roles| roles.navigate(action, turn)),
            (View::Groups(_), Action::Enter) => {
                if let Some((entry, position)) = self.group_map().and_then(GroupMapView::current) {
                    turn.show_tensor(entry, Some(position));
                }
            }
            (View::Groups(_), _) => self.group_map_mut().into_iter().for_each(|map| map.apply(action)),
        }
    }

    fn title(&self) -> String {
        match self.view {
            View::Summary => "Parts and memory".into(),
            View::Roles => {
                format!("Layers by role · {}", self.roles.as_ref().map_or("", RoleMap::measure_name))
            }
            View::Groups(by) => format!("Layers by {}", by.noun()),
        }
    }
}

impl Screen for ModelScreen {
    fn sync(&mut self, workspace: &Workspace) {
        let model = workspace.model();
        if model.checkpoint.id != self.checkpoint.id {
            let old = std::mem::replace(self, Self::new(model.checkpoint.clone()));
            self.summary_view.memory = old.summary_view.memory;
            self.view = Some(old.view).filter(|view| self.views().contains(view)).unwrap_or(View::Summary);
            self.roles = old.roles.map(|roles| roles.for_other(model));
        }
        if self.view == View::Roles {
            self.roles.get_or_insert_with(|| RoleMap::new(model)).sync(workspace);
        }
    }

    fn keys(&self) -> Vec<&'static Section> {
        match self.view {
            View::Summary => vec![&SUMMARY_KEYS, &KEYS],
            View::Roles => vec![&ROLE_KEYS, &KEYS],
            View::Groups(_) => vec![&group_map::KEYS, &KEYS],
        }
    }

    fn entered(&mut self, turn: &mut Turn) {
        if self.view == View::Roles && self.roles.as_ref().is_some_and(RoleMap::needs_values) {
            turn.scan_entries(Description::of(&self.checkpoint).in_order(&self.checkpoint).into());
        }
        let is_stale = turn.workspace.model().stale.is_some();
        if let Some(errand) = self.group_map_mut().filter(|_| !is_stale).and_then(GroupMapView::read) {
            turn.launch(errand);
        }
    }

    fn act(&mut self, action: Action, turn: &mut Turn) {
        // The list of actions may run a key of a view that is not on show.
        if GroupMapView::owns(action) && self.group_map().is_none() {
            return self.show(self.views().get(2).copied().unwrap_or(View::Groups(By::Head)), turn);
        }
        match action.as_own() {
            Some(Command::Show(view)) => self.show(view, turn),
            Some(Command::Step(by)) => self.show(cycled(&self.views(), self.view, by), turn),
            Some(Command::AskMemory) => {
                self.show(View::Summary, turn);
                turn.intents.push(Intent::AskSize);
            }
            Some(Command::StepMemory(by)) => {
                self.show(View::Summary, turn);
                self.summary_view.step_memory(by);
            }
            Some(Command::NextMeasure) => {
                self.roles.iter_mut().for_each(RoleMap::next_measure);
                self.show(View::Roles, turn);
            }
            None => self.navigate(action, turn),
        }
    }

    fn set_size(&mut self, text: &str) -> Result<()> {
        // A bare number is of GiB, as the memory of a card is sold.
        let has_unit = text.contains(char::is_alphabetic);
        self.summary_view.memory = byte_size(&if has_unit { text.into() } else { format!("{text}GiB") })?;
        Ok(())
    }

    fn text_under_cursor(&self, _: &Workspace, _: Pane) -> Option<String> {
        let entry = match self.view {
            View::Summary => {
                return Some(format!("{}: {}", self.summary.name, self.summary.facts().join(" · ")));
            }
            View::Roles => self.roles.as_ref()?.current()?,
            View::Groups(_) => self.group_map()?.current()?.0,
        };
        Some(self.checkpoint.entries[entry].name.to_string())
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas, area: Rect) {
        let tabs = [
            ("s Summary", &Command::Show(View::Summary)),
            ("m Roles", &Command::Show(View::Roles)),
            ("H Heads", &Command::Show(View::Groups(By::Head))),
            ("E Experts", &Command::Show(View::Groups(By::Expert))),
        ];
        let views = self.views();
        let offered =
            tabs.into_iter().filter(|(_, show)| views.iter().any(|&view| Command::Show(view) == **show));
        let tabs: Vec<_> = offered
            .map(|(label, show)| (label.into(), Action::own(show), *show == Command::Show(self.view)))
            .collect();
        let area = canvas.pane(area, Pane::List, &self.title(), &tabs);
        match self.view {
            View::Summary => {
                self.summary_view.draw(canvas, area, &self.summary, Action::own(&Command::AskMemory))
            }
            View::Roles => self.roles.iter().for_each(|roles| roles.draw(canvas, area)),
            View::Groups(_) if scene.workspace.model().stale.is_some() => {}
            View::Groups(_) => self.group_map().into_iter().for_each(|map| map.draw(canvas, area)),
        }
    }
}
