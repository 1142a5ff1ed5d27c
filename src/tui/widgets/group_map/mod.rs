//! A map of layers by head or by expert, for one model or for a comparison.

mod view;

use std::sync::Arc;

use crate::analysis::group_map::{GroupCell, GroupMap};
use crate::analysis::groups::{GroupBy, GroupFigures};
use crate::engine::{JobState, Ticket};
use crate::tui::events::action::{Action, Motion, ScreenCommand, cycled};
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::events::keymap::{Section, bind};
use crate::tui::widgets::cursor::moved;

#[rustfmt::skip]
pub static KEYS: Section = Section { title: "Heads and experts", bindings: &[
    bind("v", Action::own(&GroupMapAction::NextMeasure), "colour by", "colour by RMS, by its ratio to the layer's median, or by the largest value"),
    bind("p", Action::own(&GroupMapAction::NextWeights), "projection", "the next weights: queries, keys, values, output; gate, up, down"),
    bind("n", Action::own(&GroupMapAction::Rank(1)), "next highest", "to the highest head or expert, and then down the ranking"),
    bind("N", Action::own(&GroupMapAction::Rank(-1)), "lowest", "to the lowest head or expert, and then up the ranking"),
    bind("Enter", Action::Enter, "open", "open the tensor at this head or expert"),
]};

#[derive(Clone, Copy)]
enum GroupMapAction {
    NextMeasure,
    NextWeights,
    Rank(isize),
}

impl ScreenCommand for GroupMapAction {}

#[derive(Clone, Copy, PartialEq)]
enum GroupMeasure {
    Rms,
    /// The RMS divided by the layer's median. Layers differ far more than the heads or experts within one do.
    RmsInLayer,
    Largest,
    Change,
    ChangeInLayer,
}

impl GroupMeasure {
    fn name(self) -> &'static str {
        match self {
            Self::Rms => "RMS",
            Self::RmsInLayer => "RMS ÷ the layer's median",
            Self::Largest => "largest magnitude",
            Self::Change => "relative change",
            Self::ChangeInLayer => "change ÷ the layer's median",
        }
    }

    fn of(self, figures: GroupFigures) -> f64 {
        match self {
            Self::Rms | Self::RmsInLayer => figures.rms(),
            Self::Largest => figures.max_abs,
            Self::Change | Self::ChangeInLayer => figures.rel_l2(),
        }
    }
}

/// What each cell shows, by layer and then by head or expert. A cell that is not read yet has no amount.
struct Amounts {
    cells: Vec<Vec<Option<GroupCell>>>,
    amounts: Vec<Vec<Option<f64>>>,
}

impl Amounts {
    fn columns(&self) -> usize {
        self.cells.iter().map(Vec::len).max().unwrap_or(0)
    }

    fn get(&self, layer: usize, group: usize) -> Option<f64> {
        *self.amounts.get(layer)?.get(group)?
    }

    /// Returns the layer, the group and the amount of each cell that is read, from the highest down. NaN comes first.
    fn ranking(&self) -> Vec<(usize, usize, f64)> {
        let mut ranking = Vec::new();
        for (layer, row) in self.amounts.iter().enumerate() {
            ranking.extend(
                row.iter().enumerate().filter_map(|(group, amount)| Some((layer, group, (*amount)?))),
            );
        }
        ranking.sort_by(|a, b| b.2.abs().total_cmp(&a.2.abs()));
        ranking
    }
}

pub struct GroupMapView {
    map: Arc<GroupMap>,
    reading: Option<Ticket>,
    /// The index of the map's set of weights that is shown.
    weights: usize,
    measure: GroupMeasure,
    layer: usize,
    group: usize,
    /// Whether the last key went along the ranking, so that the next goes on from there.
    is_ranking: bool,
}

impl GroupMapView {
    pub fn new(map: GroupMap) -> Self {
        let measure = if map.is_comparison() { GroupMeasure::Change } else { GroupMeasure::Rms };
        Self { map: map.into(), reading: None, weights: 0, measure, layer: 0, group: 0, is_ranking: false }
    }

    pub fn by(&self) -> GroupBy {
        self.map.by
    }

    /// Returns whether `action` is one of its own commands.
    pub fn owns(action: Action) -> bool {
        action.as_own::<GroupMapAction>().is_some()
    }

    /// Returns the job that reads what is still missing, unless one is under way or done.
    pub fn read(&mut self) -> Option<JobRequest> {
        if self.reading.as_ref().is_some_and(|ticket| !ticket.is_over() || ticket.state() == JobState::Done) {
            return None;
        }
        let map = self.map.clone();
        let label = format!("read the {}s", map.by.noun());
        let job = Job::queued(label, move |control| map.fill(control).map(|()| JobOutcome::Nothing));
        self.reading = Some(job.ticket());
        Some(JobRequest::reading(job, self.map.remote_bytes()))
    }

    pub fn stop_reading(&mut self) {
        if let Some(ticket) = self.reading.take_if(|ticket| !ticket.is_over()) {
            ticket.cancel();
        }
    }

    /// Returns the entry or the pair under the cursor, and the position in it where the head or expert starts.
    pub fn current(&self) -> Option<(usize, u64)> {
        let cell = (*self.map.cells(self.weights).get(self.layer)?.get(self.group)?)?;
        Some((cell.item, cell.position))
    }

    fn amounts(&self) -> Amounts {
        let cells = self.map.cells(self.weights);
        let of_layer = |row: &Vec<Option<GroupCell>>| {
            let mut amounts: Vec<_> =
                row.iter().map(|cell| Some(self.measure.of(cell.as_ref()?.figures?))).collect();
            if matches!(self.measure, GroupMeasure::RmsInLayer | GroupMeasure::ChangeInLayer) {
                divide_by_median(&mut amounts);
            }
            amounts
        };
        Amounts { amounts: cells.iter().map(of_layer).collect(), cells }
    }

    pub fn apply(&mut self, action: Action) {
        /// The layers that a page key moves by. The whole map is always in view.
        const PAGE: u64 = 10;
        match (action.as_own(), action) {
            (Some(GroupMapAction::NextMeasure), _) if self.map.is_comparison() => {
                self.measure = cycled(&[GroupMeasure::Change, GroupMeasure::ChangeInLayer], self.measure, 1)
            }
            (Some(GroupMapAction::NextMeasure), _) => {
                self.measure = cycled(
                    &[GroupMeasure::Rms, GroupMeasure::RmsInLayer, GroupMeasure::Largest],
                    self.measure,
                    1,
                )
            }
            (Some(GroupMapAction::NextWeights), _) => self.weights = (self.weights + 1) % self.map.sets.len(),
            (Some(GroupMapAction::Rank(by)), _) => self.step_in_ranking(by),
            (None, Action::Move(Motion::Left)) => self.group = self.group.saturating_sub(1),
            (None, Action::Move(Motion::Right)) => self.group += 1,
            (None, Action::Move(motion)) => {
                self.layer = moved(self.layer as u64, motion, PAGE, u32::MAX.into()) as usize
            }
            (None, Action::PickCell(layer, group)) => (self.layer, self.group) = (layer, group),
            (None, _) => {}
        }
        self.is_ranking = matches!(action.as_own(), Some(GroupMapAction::Rank(_)));
        let amounts = self.amounts();
        self.layer = self.layer.min(amounts.cells.len().saturating_sub(1));
        self.group = self.group.min(amounts.columns().saturating_sub(1));
    }

    fn step_in_ranking(&mut self, by: isize) {
        let ranking = self.amounts().ranking();
        let here = ranking.iter().position(|&(layer, group, _)| (layer, group) == (self.layer, self.group));
        let next = match here.filter(|_| self.is_ranking) {
            Some(here) => here as isize + by,
            None => by.min(0),
        };
        if let Some(&(layer, group, _)) = ranking.get(next.rem_euclid(ranking.len().max(1) as isize) as usize)
        {
            (self.layer, self.group) = (layer, group);
        }
    }
}

impl Drop for GroupMapView {
    fn drop(&mut self) {
        self.stop_reading();
    }
}

/// Divides `amounts` by the median of the finite ones, unless that is zero.
fn divide_by_median(amounts: &mut [Option<f64>]) {
    let mut known: Vec<f64> = amounts.iter().flatten().copied().filter(|amount| amount.is_finite()).collect();
    known.sort_by(f64::total_cmp);
    if let Some(&median) = known.get(known.len() / 2).filter(|&&median| median > 0.0) {
        amounts.iter_mut().flatten().for_each(|amount| *amount /= median);
    }
}
