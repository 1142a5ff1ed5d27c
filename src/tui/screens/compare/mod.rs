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
use keys::{Aspect, Command};
use pairs::Pairs;
use ranks::{Ranks, USUAL_RANK};

use crate::checkpoint::select::Filter;
use crate::error::Result;
use crate::tui::action::{Action, Pane};
use crate::tui::canvas::Canvas;
use crate::tui::dialogs::measure::{self, Measured};
use crate::tui::dialogs::{extract, report};
use crate::tui::effect::Landing;
use crate::tui::inspector::Target;
use crate::tui::keymap::Section;
use crate::tui::screen::{Listing, Scene, Scope, Screen, Turn};
use crate::tui::theme;
use crate::tui::widgets::group_map::{self, GroupMapView};
use crate::tui::workspace::Workspace;

pub static LISTING: Listing = Listing {
    name: "Compare",
    help: "the comparison",
    scope: Scope::Comparison,
    keys: &[&keys::COMPARISON, &keys::UNPAIRED, &keys::MAP, &keys::RANKS, &keys::CHOICE],
    make: |_| Box::new(CompareScreen::default()),
};

#[derive(Default)]
struct CompareScreen {
    /// `None` while there is no comparison, or its files have changed.
    pairs: Option<Pairs>,
    choice: ModelChooser,
    revision: u64,
    /// Of the same comparison, from when they are first asked for.
    ranks: Option<Ranks>,
    shows_ranks: bool,
}

impl CompareScreen {
    fn shown_ranks(&self) -> Option<&Ranks> {
        self.ranks.as_ref().filter(|_| self.shows_ranks)
    }

    /// Takes what is meant for the map of ranks, if that is shown. Returns whether it did.
    fn act_on_ranks(&mut self, action: Action, turn: &Turn) -> bool {
        let (Some(pairs), Some(ranks), true) = (&mut self.pairs, &mut self.ranks, self.shows_ranks) else {
            return false;
        };
        match action.as_own::<Command>() {
            Some(Command::NextMetric) => ranks.next_rank(),
            Some(Command::ShowRanks | Command::Extract | Command::MeasureQuality | Command::SaveReport) => {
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
            None => ranks.map.apply(action, turn.extent),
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
                let landing = match (&compared.landing, &earlier) {
                    (Landing::Nowhere, Some(pairs)) => pairs.place(),
                    (landing, _) => landing.clone(),
                };
                self.ranks = None;
                *earlier = Some(Pairs::new(compared.comparison.clone(), compared.ticket.clone(), &landing));
            }
        }
        self.revision = workspace.revision;
        self.ranks.iter_mut().filter(|_| self.shows_ranks).for_each(Ranks::refresh);
    }

    fn keys(&self) -> Vec<&'static Section> {
        match self.pairs.as_ref().map(|pairs| pairs.aspect) {
            _ if self.shown_ranks().is_some() => vec![&keys::RANKS, &keys::COMPARISON],
            None if self.choice.is_empty() => Vec::new(),
            None => vec![&keys::CHOICE],
            Some(Aspect::Map) => vec![&keys::MAP, &keys::COMPARISON],
            Some(Aspect::Groups(_)) => vec![&group_map::KEYS, &keys::COMPARISON],
            Some(Aspect::Unpaired) => vec![&keys::UNPAIRED, &keys::COMPARISON],
            Some(Aspect::Table | Aspect::Metadata) => vec![&keys::COMPARISON],
        }
    }

    fn act(&mut self, action: Action, turn: &mut Turn) {
        if self.act_on_ranks(action, turn) {
            return;
        }
        let Some(pairs) = &mut self.pairs else { return self.choice.act(action, turn) };
        let Some(command) = action.as_own::<Command>() else {
            return if action == Action::Enter {
                pairs.open_cell()
            } else {
                pairs.navigate(action, turn.extent)
            };
        };
        match command {
            Command::Show(aspect) => pairs.show(aspect),
            Command::NextMap => {
                pairs.show_next_map();
                if let Some(errand) = pairs.group_map_mut().and_then(GroupMapView::read) {
                    turn.launch(errand);
                }
            }
            Command::Side(side) => pairs.unpaired.side = side,
            Command::Sort => pairs.sort_by_next(),
            Command::Reverse => pairs.sort_by(pairs.sort.0),
            Command::HideEqual => pairs.toggle_matches(),
            Command::NextMetric => pairs.next_measure(),
            Command::FirstFault => match pairs.comparison.first_different() {
                Some(pair) => pairs.show_in_file_order(pair),
                None => turn.say("No pair that could be read differs by more than rounding", theme::GOOD),
            },
            Command::ShowRanks => {
                self.shows_ranks = true;
                if self.ranks.as_ref().is_none_or(Ranks::was_stopped) {
                    let (ranks, errand) = Ranks::new(&pairs.comparison);
                    self.ranks = Some(ranks);
                    turn.launch(errand);
                }
            }
            Command::MeasureQuality | Command::Extract if pairs.comparison.is_chosen_by_hand => {
                turn.say("That needs a comparison of two models; d makes one", theme::WARNING)
            }
            Command::MeasureQuality => turn.open(measure::form(
                Measured::Comparison(pairs.comparison.clone()),
                &pairs.comparison.sides[0],
            )),
            Command::Extract => {
                let rank = self.ranks.as_ref().map_or(USUAL_RANK, |ranks| ranks.rank);
                turn.open(extract::form(
                    &pairs.comparison.sides,
                    rank,
                    self.ranks.as_ref().and_then(Ranks::complete),
                ))
            }
            Command::SaveReport if pairs.is_finished() => turn.open(report::form(&pairs.comparison)),
            Command::SaveReport => turn.say("Only a finished comparison can be saved", theme::WARNING),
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

    fn back(&mut self, _: &mut Turn) -> bool {
        if std::mem::take(&mut self.shows_ranks) {
            return true;
        }
        let Some(pairs) = self.pairs.as_mut().filter(|pairs| pairs.aspect != Aspect::Table) else {
            return false;
        };
        pairs.show(Aspect::Table);
        true
    }

    fn text_under_cursor(&self, _: &Workspace, _: Pane) -> Option<String> {
        let pairs = self.pairs.as_ref()?;
        let pair = self.shown_ranks().map_or(pairs.current(), Ranks::current_pair)?;
        Some(pairs.comparison.pairs[pair].name().into())
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas, area: Rect) {
        let Some(pairs) = &self.pairs else { return self.choice.draw(scene.workspace, canvas, area) };
        let area = pairs.draw_verdict(canvas, area);
        if let Some(ranks) = self.shown_ranks() {
            let area = canvas.pane(
                area,
                Pane::List,
                &format!("energy kept at rank {}", ranks.rank),
                &pairs.tabs(Command::ShowRanks),
            );
            return ranks.draw(&pairs.comparison, canvas, area);
        }
        let Some(target) = self.target(scene.workspace, scene.inspector.side) else {
            return pairs.draw(canvas, area);
        };
        let panes = scene.panes(area, 57);
        if let Some(area) = panes.list {
            pairs.draw(canvas, area);
        }
        if let Some(area) = panes.detail {
            scene.inspector.draw(canvas, area, &target);
        }
    }
}
