//! Two checkpoints side by side: a table, a map, and the settings that changed.

mod changes;
mod choice;
mod columns;
mod keys;
mod pairs;
mod ranks;
mod unpaired;
mod view;

use ratatui::layout::Rect;

use choice::ModelChooser;
use keys::{CompareAction, CompareView};
use pairs::Pairs;
use ranks::{Ranks, USUAL_RANK};

use super::screen::{Screen, ScreenInfo, ScreenScope, UpdateContext, ViewContext};
use crate::checkpoint::select::Filter;
use crate::error::Result;
use crate::tui::dialogs::measure::{self, MeasureTarget};
use crate::tui::dialogs::{extract, report};
use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Pane};
use crate::tui::events::effect::JumpTarget;
use crate::tui::events::keymap::Section;
use crate::tui::inspector::Target;
use crate::tui::widgets::group_map::{self, GroupMapView};
use crate::tui::workspace::Workspace;

pub static INFO: ScreenInfo = ScreenInfo {
    name: "Compare",
    help: "the comparison",
    scope: ScreenScope::Comparison,
    keys: &[&keys::COMPARISON, &keys::UNPAIRED, &keys::MAP, &keys::RANKS, &keys::CHOICE],
    make: |_| Box::new(CompareScreen::default()),
};

#[derive(Default)]
struct CompareScreen {
    /// The state of the comparison. It is `None` while there is no comparison, or after its files have changed.
    pairs: Option<Pairs>,
    choice: ModelChooser,
    revision: u64,
    /// The map of ranks for that comparison. It is created when it is first asked for.
    ranks: Option<Ranks>,
    shows_ranks: bool,
}

impl CompareScreen {
    fn shown_ranks(&self) -> Option<&Ranks> {
        self.ranks.as_ref().filter(|_| self.shows_ranks)
    }

    /// Handles `action` if the map of ranks is shown and the action is meant for it. Returns whether it did.
    fn act_on_ranks(&mut self, action: Action, context: &UpdateContext) -> bool {
        let (Some(pairs), Some(ranks), true) = (&mut self.pairs, &mut self.ranks, self.shows_ranks) else {
            return false;
        };
        match action.as_own::<CompareAction>() {
            Some(CompareAction::NextMetric) => ranks.next_rank(),
            Some(
                CompareAction::ShowRanks
                | CompareAction::Extract
                | CompareAction::MeasureQuality
                | CompareAction::SaveReport,
            ) => {
                return false;
            }
            Some(_) => {
                self.shows_ranks = false;
                return false;
            }
            None if action == Action::Enter => {
                self.shows_ranks = false;
                ranks.current_pair().into_iter().for_each(|pair| pairs.go_to(pair));
            }
            None => ranks.map.apply(action, context.pane_size),
        }
        true
    }
}

impl Screen for CompareScreen {
    fn sync(&mut self, workspace: &Workspace) {
        self.choice.sync(workspace);
        let Some(compared) = workspace.compared.as_ref().filter(|compared| compared.stale.is_none()) else {
            (self.pairs, self.ranks) = (None, None);
            return;
        };
        match &mut self.pairs {
            Some(pairs) if pairs.comparison.id == compared.comparison.id => {
                if self.revision != workspace.revision {
                    pairs.refresh();
                }
            }
            earlier => {
                // A search or a reload replaces the comparison, and the user stays where they were.
                let jump = match (&compared.jump, &earlier) {
                    (JumpTarget::Nowhere, Some(pairs)) => pairs.place(),
                    (jump, _) => jump.clone(),
                };
                self.ranks = None;
                *earlier = Some(Pairs::new(compared.comparison.clone(), compared.ticket.clone(), &jump));
            }
        }
        self.revision = workspace.revision;
        self.ranks.iter_mut().filter(|_| self.shows_ranks).for_each(Ranks::refresh);
    }

    fn keys(&self) -> Vec<&'static Section> {
        match self.pairs.as_ref().map(|pairs| pairs.view) {
            _ if self.shown_ranks().is_some() => vec![&keys::RANKS, &keys::COMPARISON],
            None if self.choice.is_empty() => Vec::new(),
            None => vec![&keys::CHOICE],
            Some(CompareView::Map) => vec![&keys::MAP, &keys::COMPARISON],
            Some(CompareView::Groups(_)) => vec![&group_map::KEYS, &keys::COMPARISON],
            Some(CompareView::Unpaired) => vec![&keys::UNPAIRED, &keys::COMPARISON],
            Some(CompareView::Table | CompareView::Metadata) => vec![&keys::COMPARISON],
        }
    }

    fn act(&mut self, action: Action, context: &mut UpdateContext) {
        if self.act_on_ranks(action, context) {
            return;
        }
        let Some(pairs) = &mut self.pairs else { return self.choice.act(action, context) };
        let Some(command) = action.as_own::<CompareAction>() else {
            return if action == Action::Enter {
                pairs.open_cell()
            } else {
                pairs.navigate(action, context.pane_size)
            };
        };
        match command {
            CompareAction::Show(view) => pairs.show(view),
            CompareAction::NextMap => {
                pairs.show_next_map();
                if let Some(job_request) = pairs.group_map_mut().and_then(GroupMapView::read) {
                    context.launch(job_request);
                }
            }
            CompareAction::Side(side) => pairs.unpaired.side = side,
            CompareAction::Sort => pairs.sort_by_next(),
            CompareAction::Reverse => pairs.sort_by(pairs.sort.0),
            CompareAction::HideEqual => pairs.toggle_matches(),
            CompareAction::NextMetric => pairs.next_measure(),
            CompareAction::FirstFault => match pairs.comparison.first_different() {
                Some(pair) => pairs.show_in_file_order(pair),
                None => context.say("No pair that could be read differs by more than rounding", theme::GOOD),
            },
            CompareAction::ShowRanks => {
                self.shows_ranks = true;
                if self.ranks.as_ref().is_none_or(Ranks::was_stopped) {
                    let (ranks, job_request) = Ranks::new(&pairs.comparison);
                    self.ranks = Some(ranks);
                    context.launch(job_request);
                }
            }
            CompareAction::MeasureQuality | CompareAction::Extract if pairs.comparison.is_chosen_by_hand => {
                context.say("That needs a comparison of two models; d makes one", theme::WARNING)
            }
            CompareAction::MeasureQuality => context.open(measure::form(
                MeasureTarget::Comparison(pairs.comparison.clone()),
                &pairs.comparison.sides[0],
            )),
            CompareAction::Extract => {
                let rank = self.ranks.as_ref().map_or(USUAL_RANK, |ranks| ranks.rank);
                context.open(extract::form(
                    &pairs.comparison.sides,
                    rank,
                    self.ranks.as_ref().and_then(Ranks::complete),
                ))
            }
            CompareAction::SaveReport if pairs.is_finished() => context.open(report::form(&pairs.comparison)),
            CompareAction::SaveReport => {
                context.say("Only a finished comparison can be saved", theme::WARNING)
            }
        }
    }

    fn target<'a>(&'a self, _: &'a Workspace, side: usize) -> Option<Target<'a>> {
        let pairs = self.pairs.as_ref().filter(|pairs| pairs.is_list() && self.shown_ranks().is_none())?;
        Target::of_pair(&pairs.comparison, pairs.current()?, side)
    }

    fn search(&self, _: Pane) -> Option<&str> {
        Some(
            &self.pairs.as_ref().filter(|pairs| pairs.is_list() && self.shown_ranks().is_none())?.filter.text,
        )
    }

    fn set_search(&mut self, _: Pane, text: &str) -> Result<()> {
        let Some(pairs) = &mut self.pairs else { return Ok(()) };
        let entries = pairs.comparison.sides.iter().flat_map(|side| &side.entries);
        pairs.set_filter(Filter::while_typing(text, entries)?);
        Ok(())
    }

    fn back(&mut self, _: &mut UpdateContext) -> bool {
        if std::mem::take(&mut self.shows_ranks) {
            return true;
        }
        let Some(pairs) = self.pairs.as_mut().filter(|pairs| pairs.view != CompareView::Table) else {
            return false;
        };
        pairs.show(CompareView::Table);
        true
    }

    fn text_under_cursor(&self, _: &Workspace, _: Pane) -> Option<String> {
        let pairs = self.pairs.as_ref()?;
        let pair = self.shown_ranks().map_or(pairs.current(), Ranks::current_pair)?;
        Some(pairs.comparison.pairs[pair].name().into())
    }

    fn draw(&self, context: &ViewContext, canvas: &mut Canvas, area: Rect) {
        let Some(pairs) = &self.pairs else { return self.choice.draw(context.workspace, canvas, area) };
        let area = pairs.draw_verdict(canvas, area);
        if let Some(ranks) = self.shown_ranks() {
            let area = canvas.pane(
                area,
                Pane::List,
                &format!("energy kept at rank {}", ranks.rank),
                &pairs.tabs(CompareAction::ShowRanks),
            );
            return ranks.draw(&pairs.comparison, canvas, area);
        }
        let Some(target) = self.target(context.workspace, context.inspector.side) else {
            return pairs.draw(canvas, area);
        };
        let panes = context.panes(area, 57);
        if let Some(area) = panes.list {
            pairs.draw(canvas, area);
        }
        if let Some(area) = panes.detail {
            context.inspector.draw(canvas, area, &target);
        }
    }
}
