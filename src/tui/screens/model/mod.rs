//! What the model is: its summary, and its maps of layers by role, by head and by expert.

mod roles;
mod summary;

use std::sync::Arc;

use ratatui::layout::Rect;

use roles::RoleMap;
use summary::SummaryView;

use super::screen::{Intent, Screen, ScreenInfo, ScreenScope, UpdateContext, ViewContext};
use crate::analysis::group_map::GroupMap;
use crate::analysis::groups::GroupBy;
use crate::anatomy::ModelSummary;
use crate::checkpoint::Checkpoint;
use crate::description::Description;
use crate::error::Result;
use crate::request::writing::byte_size;
use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Pane, ScreenCommand, cycled};
use crate::tui::events::keymap::{Section, bind};
use crate::tui::widgets::group_map::{self, GroupMapView};
use crate::tui::workspace::Workspace;

pub static INFO: ScreenInfo = ScreenInfo {
    name: "Model",
    help: "the model: a summary of its parts, parameters and memory, and maps of its layers, heads and experts",
    scope: ScreenScope::Model,
    keys: &[&KEYS, &SUMMARY_KEYS, &ROLE_KEYS, &group_map::KEYS],
    make: |workspace| Box::new(ModelScreen::new(workspace.model().checkpoint.clone())),
};

#[rustfmt::skip]
static KEYS: Section = Section { title: "Model", bindings: &[
    bind("]", Action::own(&ModelAction::Step(1)), "next view", "the next view: summary, layers by role, by head, by expert"),
    bind("[", Action::own(&ModelAction::Step(-1)), "", "the previous view"),
    bind("s", Action::own(&ModelAction::Show(ModelView::Summary)), "", "the summary: parts, parameters and memory (VRAM)"),
    bind("m", Action::own(&ModelAction::Show(ModelView::Roles)), "", "the map of layers by role"),
    bind("H", Action::own(&ModelAction::Show(ModelView::Groups(GroupBy::Head))), "", "the map of layers by attention head"),
    bind("E", Action::own(&ModelAction::Show(ModelView::Groups(GroupBy::Expert))), "", "the map of layers by expert"),
]};

#[rustfmt::skip]
static SUMMARY_KEYS: Section = Section { title: "Summary", bindings: &[
    bind("Enter", Action::Enter, "tensors", "list the tensors of this part"),
    bind("f", Action::own(&ModelAction::AskMemory), "fit in…", "set the memory to fit in, such as 16GiB, for the longest context"),
    bind("+ =", Action::own(&ModelAction::StepMemory(1)), "more memory", "fit in the next larger size"),
    bind("-", Action::own(&ModelAction::StepMemory(-1)), "less", "fit in the next smaller size"),
]};

#[rustfmt::skip]
static ROLE_KEYS: Section = Section { title: "Layers by role", bindings: &[
    bind("v", Action::own(&ModelAction::NextMeasure), "colour by", "colour by type, bits, spread, largest value, zeros, NaN or size"),
    bind("Enter", Action::Enter, "open", "open the tensor"),
]};

#[derive(Clone, Copy, PartialEq)]
enum ModelView {
    Summary,
    Roles,
    Groups(GroupBy),
}

#[derive(Clone, Copy, PartialEq)]
enum ModelAction {
    Show(ModelView),
    Step(isize),
    AskMemory,
    StepMemory(i32),
    NextMeasure,
}

impl ScreenCommand for ModelAction {}

struct ModelScreen {
    checkpoint: Arc<Checkpoint>,
    view: ModelView,
    summary: ModelSummary,
    summary_view: SummaryView,
    /// The map of layers by role. It is created when it is first shown.
    roles: Option<RoleMap>,
    /// The maps by head and by expert, if the model has those.
    group_maps: Vec<GroupMapView>,
}

impl ModelScreen {
    fn new(checkpoint: Arc<Checkpoint>) -> Self {
        let layers = roles::layers_of(&checkpoint);
        let maps = [GroupBy::Head, GroupBy::Expert]
            .into_iter()
            .filter_map(|by| GroupMap::of_model(&checkpoint, &layers, by));
        Self {
            view: ModelView::Summary,
            summary: ModelSummary::of(&checkpoint),
            summary_view: SummaryView::default(),
            roles: None,
            group_maps: maps.map(GroupMapView::new).collect(),
            checkpoint,
        }
    }

    fn views(&self) -> Vec<ModelView> {
        let of_groups = self.group_maps.iter().map(|map| ModelView::Groups(map.by()));
        [ModelView::Summary, ModelView::Roles].into_iter().chain(of_groups).collect()
    }

    fn group_map(&self) -> Option<&GroupMapView> {
        self.group_maps.iter().find(|map| ModelView::Groups(map.by()) == self.view)
    }

    fn group_map_mut(&mut self) -> Option<&mut GroupMapView> {
        self.group_maps.iter_mut().find(|map| ModelView::Groups(map.by()) == self.view)
    }

    fn show(&mut self, view: ModelView, context: &mut UpdateContext) {
        if let ModelView::Groups(by) = view
            && !self.views().contains(&view)
        {
            return context.say(format!("No {}s are known in this model", by.noun()), theme::WARNING);
        }
        // Stop the job of the map being left, which would delay the next one.
        if let Some(map) = self.group_map_mut() {
            map.stop_reading();
        }
        self.view = view;
        self.sync(context.workspace);
        self.entered(context);
    }

    fn navigate(&mut self, action: Action, context: &mut UpdateContext) {
        match (self.view, action) {
            (ModelView::Summary, Action::Enter) => {
                if let Some(part) =
                    self.summary_view.parts.current(&self.summary.parts, context.pane_size.columns)
                {
                    context.show_part(part);
                }
            }
            (ModelView::Summary, _) => {
                self.summary_view.parts.apply(action, &self.summary.parts, context.pane_size)
            }
            (ModelView::Roles, _) => self.roles.iter_mut().for_each(|roles| roles.navigate(action, context)),
            (ModelView::Groups(_), Action::Enter) => {
                if let Some((entry, position)) = self.group_map().and_then(GroupMapView::current) {
                    context.show_tensor(entry, Some(position));
                }
            }
            (ModelView::Groups(_), _) => self.group_map_mut().into_iter().for_each(|map| map.apply(action)),
        }
    }

    fn title(&self) -> String {
        match self.view {
            ModelView::Summary => "Parts and memory".into(),
            ModelView::Roles => {
                format!("Layers by role · {}", self.roles.as_ref().map_or("", RoleMap::measure_name))
            }
            ModelView::Groups(by) => format!("Layers by {}", by.noun()),
        }
    }
}

impl Screen for ModelScreen {
    fn sync(&mut self, workspace: &Workspace) {
        let model = workspace.model();
        if model.checkpoint.id != self.checkpoint.id {
            let old = std::mem::replace(self, Self::new(model.checkpoint.clone()));
            self.summary_view.memory = old.summary_view.memory;
            self.view =
                Some(old.view).filter(|view| self.views().contains(view)).unwrap_or(ModelView::Summary);
            self.roles = old.roles.map(|roles| roles.for_other(model));
        }
        if self.view == ModelView::Roles {
            self.roles.get_or_insert_with(|| RoleMap::new(model)).sync(workspace);
        }
    }

    fn keys(&self) -> Vec<&'static Section> {
        match self.view {
            ModelView::Summary => vec![&SUMMARY_KEYS, &KEYS],
            ModelView::Roles => vec![&ROLE_KEYS, &KEYS],
            ModelView::Groups(_) => vec![&group_map::KEYS, &KEYS],
        }
    }

    fn entered(&mut self, context: &mut UpdateContext) {
        if self.view == ModelView::Roles && self.roles.as_ref().is_some_and(RoleMap::needs_values) {
            context.scan_entries(Description::of(&self.checkpoint).in_order(&self.checkpoint).into());
        }
        let is_stale = context.workspace.model().stale.is_some();
        if let Some(job_request) = self.group_map_mut().filter(|_| !is_stale).and_then(GroupMapView::read) {
            context.launch(job_request);
        }
    }

    fn act(&mut self, action: Action, context: &mut UpdateContext) {
        // The list of actions may run a key of a view that is not shown.
        if GroupMapView::owns(action) && self.group_map().is_none() {
            return self
                .show(self.views().get(2).copied().unwrap_or(ModelView::Groups(GroupBy::Head)), context);
        }
        match action.as_own() {
            Some(ModelAction::Show(view)) => self.show(view, context),
            Some(ModelAction::Step(by)) => self.show(cycled(&self.views(), self.view, by), context),
            Some(ModelAction::AskMemory) => {
                self.show(ModelView::Summary, context);
                context.intents.push(Intent::AskSize);
            }
            Some(ModelAction::StepMemory(by)) => {
                self.show(ModelView::Summary, context);
                self.summary_view.step_memory(by);
            }
            Some(ModelAction::NextMeasure) => {
                self.roles.iter_mut().for_each(RoleMap::next_measure);
                self.show(ModelView::Roles, context);
            }
            None => self.navigate(action, context),
        }
    }

    fn set_size(&mut self, text: &str) -> Result<()> {
        // A number without a unit is in GiB, like the memory of a graphics card.
        let has_unit = text.contains(char::is_alphabetic);
        self.summary_view.memory = byte_size(&if has_unit { text.into() } else { format!("{text}GiB") })?;
        Ok(())
    }

    fn text_under_cursor(&self, _: &Workspace, _: Pane) -> Option<String> {
        let entry = match self.view {
            ModelView::Summary => {
                return Some(format!("{}: {}", self.summary.name, self.summary.facts().join(" · ")));
            }
            ModelView::Roles => self.roles.as_ref()?.current()?,
            ModelView::Groups(_) => self.group_map()?.current()?.0,
        };
        Some(self.checkpoint.entries[entry].name.to_string())
    }

    fn draw(&self, context: &ViewContext, canvas: &mut Canvas, area: Rect) {
        let tabs = [
            ("s Summary", &ModelAction::Show(ModelView::Summary)),
            ("m Roles", &ModelAction::Show(ModelView::Roles)),
            ("H Heads", &ModelAction::Show(ModelView::Groups(GroupBy::Head))),
            ("E Experts", &ModelAction::Show(ModelView::Groups(GroupBy::Expert))),
        ];
        let views = self.views();
        let offered =
            tabs.into_iter().filter(|(_, show)| views.iter().any(|&view| ModelAction::Show(view) == **show));
        let tabs: Vec<_> = offered
            .map(|(label, show)| (label.into(), Action::own(show), *show == ModelAction::Show(self.view)))
            .collect();
        let area = canvas.pane(area, Pane::List, &self.title(), &tabs);
        match self.view {
            ModelView::Summary => {
                self.summary_view.draw(canvas, area, &self.summary, Action::own(&ModelAction::AskMemory))
            }
            ModelView::Roles => self.roles.iter().for_each(|roles| roles.draw(canvas, area)),
            ModelView::Groups(_) if context.workspace.model().stale.is_some() => {}
            ModelView::Groups(_) => self.group_map().into_iter().for_each(|map| map.draw(canvas, area)),
        }
    }
}
