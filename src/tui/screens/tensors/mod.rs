//! The tensors of a model, beside the inspector.

pub mod columns;
mod group;
mod list;
mod tree;
mod view;

use std::sync::Arc;

use ratatui::layout::Rect;

use list::{ListOptions, TensorList};

use super::screen::{Screen, ScreenInfo, ScreenScope, UpdateContext, ViewContext};
use crate::analysis::compare::Comparison;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::edit::Change;
use crate::checkpoint::select::Filter;
use crate::display::human;
use crate::error::Result;
use crate::tui::dialogs::{command, edit, export};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Motion, Pane, ScreenCommand};
use crate::tui::events::effect::{Job, JobOutcome, JobRequest, JumpTarget};
use crate::tui::events::keymap::{Section, bind};
use crate::tui::inspector::Target;
use crate::tui::workspace::Workspace;
use crate::tui::workspace::staging;

pub static INFO: ScreenInfo = ScreenInfo {
    name: "Tensors",
    help: "the tensors",
    scope: ScreenScope::Model,
    keys: &[&KEYS],
    make: |workspace| {
        let list = TensorList::new(workspace.model().checkpoint.clone(), ListOptions::default());
        Box::new(TensorScreen { list, revision: None, pinned: None })
    },
};

#[rustfmt::skip]
static KEYS: Section = Section { title: "Tensor list", bindings: &[
    bind("/", Action::Search, "filter", "filter: words, globs, dtype:Q4_K, size>10M, rank:2, !not"),
    bind("Space", Action::own(&TensorsAction::Mark), "mark", "mark the tensor or the group"),
    bind("a", Action::own(&TensorsAction::MarkAll), "", "mark all that are listed, or none"),
    bind("f", Action::own(&TensorsAction::ToggleTree), "", "a flat list, or the tree"),
    bind("*", Action::own(&TensorsAction::FoldAll), "", "unfold or fold all groups"),
    bind("s", Action::own(&TensorsAction::Sort), "sort", "sort by the next column"),
    bind("S", Action::own(&TensorsAction::Reverse), "", "reverse the order"),
    bind("t", Action::own(&TensorsAction::Statistics), "statistics", "show or hide statistics of the listed tensors, those in view first"),
    bind("=", Action::own(&TensorsAction::Pin), "", "choose this tensor, then another in any model, to compare them"),
    bind("e", Action::own(&TensorsAction::Export), "export", "export the marked tensors, the group or the selected block"),
    bind("N", Action::own(&TensorsAction::Rename), "rename", "edit: rename tensors by a rule"),
    bind("X Delete", Action::own(&TensorsAction::Drop), "", "edit: drop the marked tensors, the group or this tensor"),
]};

#[derive(Clone, Copy)]
enum TensorsAction {
    Mark,
    MarkAll,
    ToggleTree,
    FoldAll,
    Sort,
    Reverse,
    Statistics,
    Pin,
    Export,
    Rename,
    Drop,
}

impl ScreenCommand for TensorsAction {}

struct TensorScreen {
    list: TensorList,
    /// The workspace's revision when the list last took the scan results.
    revision: Option<u64>,
    /// The first of two tensors to compare.
    pinned: Option<(Arc<Checkpoint>, usize)>,
}

impl Screen for TensorScreen {
    fn sync(&mut self, workspace: &Workspace) {
        let model = workspace.model();
        if model.checkpoint.id != self.list.checkpoint.id {
            self.list = TensorList::new(model.checkpoint.clone(), self.list.options.clone());
            self.revision = None;
        }
        if model.part != self.list.part {
            self.list.set_part(model.part.clone());
        }
        if let Some(entry) = model.wanted.filter(|&entry| Some(entry) != self.list.current()) {
            self.list.reveal(entry);
        }
        if self.revision != Some(workspace.revision) {
            self.revision = Some(workspace.revision);
            self.list.set_survey(model.survey().cloned());
        }
    }

    fn keys(&self) -> Vec<&'static Section> {
        vec![&KEYS]
    }

    fn entered(&mut self, context: &mut UpdateContext) {
        self.scan_if_wanted(context);
    }

    fn search_ended(&mut self, context: &mut UpdateContext) {
        self.scan_if_wanted(context);
    }

    fn act(&mut self, action: Action, context: &mut UpdateContext) {
        let Some(command) = action.as_own() else { return self.list.navigate(action, context.pane_size) };
        match command {
            TensorsAction::Mark => {
                toggle_marks(&mut context.workspace.model_mut().marks, self.list.under_cursor());
                self.list.navigate(Action::Move(Motion::Down), context.pane_size);
            }
            TensorsAction::MarkAll => {
                toggle_marks(&mut context.workspace.model_mut().marks, &self.list.order)
            }
            TensorsAction::ToggleTree => self.list.toggle_tree(),
            TensorsAction::FoldAll => self.list.fold_all(),
            TensorsAction::Sort => {
                let had_statistics = self.list.options.wants_statistics();
                self.list.sort_by_next();
                if !had_statistics {
                    self.scan_if_wanted(context);
                }
            }
            TensorsAction::Reverse => self.list.sort_by(self.list.options.sort),
            TensorsAction::Statistics => {
                self.list.options.statistics_first = !self.list.options.statistics_first;
                context.workspace.model_mut().stop_partial_scan();
                self.scan_if_wanted(context);
            }
            TensorsAction::Pin => self.pin(context),
            TensorsAction::Export => self.export(context),
            TensorsAction::Rename => {
                let name = self.list.current_name().unwrap_or("");
                context.open(edit::rename::form(&self.list.checkpoint, name, self.list.current().is_none()));
            }
            TensorsAction::Drop => self.drop_tensors(context),
        }
    }

    fn current_entry(&self) -> Option<usize> {
        self.list.current()
    }

    fn target<'a>(&'a self, workspace: &'a Workspace, _: usize) -> Option<Target<'a>> {
        Some(Target {
            importance: workspace.importance.as_ref(),
            ..workspace.model().target(self.list.current()?)
        })
    }

    fn search(&self, _: Pane) -> Option<&str> {
        Some(&self.list.options.filter.text)
    }

    fn set_search(&mut self, _: Pane, text: &str) -> Result<()> {
        self.list.set_filter(Filter::while_typing(text, self.list.checkpoint.entries.iter())?);
        Ok(())
    }

    fn back(&mut self, context: &mut UpdateContext) -> bool {
        let model = context.workspace.model_mut();
        if self.pinned.is_some() {
            self.pinned = None;
        } else if model.part.is_some() {
            model.part = None;
        } else {
            model.marks.fill(false);
        }
        true
    }

    fn text_under_cursor(&self, _: &Workspace, _: Pane) -> Option<String> {
        self.list.current_name().map(Into::into)
    }

    fn draw(&self, context: &ViewContext, canvas: &mut Canvas, mut area: Rect) {
        // The top row has no room for these on a narrow terminal.
        if let Some(facts) = &context.workspace.model().adapter_facts {
            let row = area.cut_top(1);
            canvas.line(row, human::truncate(&format!(" {facts}"), row.width.into()).into_owned());
        }
        let panes = context.panes(area, if self.list.options.wants_statistics() { 64 } else { 51 });
        if let Some(area) = panes.list {
            self.list.draw(&context.workspace.model().marks, canvas, area);
        }
        let Some(area) = panes.detail else { return };
        match self.target(context.workspace, 0) {
            Some(target) => context.inspector.draw(canvas, area, &target),
            None => self.list.draw_parts(canvas, area),
        }
    }
}

impl TensorScreen {
    fn scan_if_wanted(&self, context: &mut UpdateContext) {
        if self.list.options.wants_statistics() {
            context.scan_entries(self.list.scan_order(context.pane_size.rows));
        }
    }

    fn pin(&mut self, context: &mut UpdateContext) {
        let Some(entry) = self.list.current() else { return };
        let checkpoint = self.list.checkpoint.clone();
        let Some((first, first_entry)) = self.pinned.take() else {
            let name = &checkpoint.entries[entry].name;
            context.say(format!("A is {name}. Press = on another tensor, in any model"), theme::ACCENT);
            self.pinned = Some((checkpoint, entry));
            return;
        };
        let job = Job::at_once("pair the tensors", move |_| {
            let comparison = Comparison::of_entries([first, checkpoint], [first_entry, entry]).into();
            Ok(JobOutcome::Paired { comparison, opened: None, jump: JumpTarget::Top })
        });
        context.launch(JobRequest::reading(job, 0));
    }

    fn drop_tensors(&self, context: &mut UpdateContext) {
        let marked = context.workspace.model().marked();
        let entries = if marked.is_empty() { self.list.under_cursor() } else { &marked };
        if !entries.is_empty() {
            let checkpoint = &self.list.checkpoint;
            context
                .launch(staging::stage(checkpoint, Change::Drop(command::pattern_list(checkpoint, entries))));
        }
    }

    /// Opens the export dialog for the selected block, or otherwise the marked tensors, or what is under the cursor.
    fn export(&self, context: &mut UpdateContext) {
        let block = self.target(context.workspace, 0).and_then(|target| context.inspector.selection(&target));
        let marked = context.workspace.model().marked();
        let entries = if block.is_some() || marked.is_empty() { self.list.under_cursor() } else { &marked };
        context.open(export::form(&self.list.checkpoint, entries, &block.unwrap_or_default()));
    }
}

/// Marks all of `entries`, unless they all are marked already.
fn toggle_marks(marks: &mut [bool], entries: &[usize]) {
    let mark = entries.iter().any(|&entry| !marks[entry]);
    for &entry in entries {
        marks[entry] = mark;
    }
}
