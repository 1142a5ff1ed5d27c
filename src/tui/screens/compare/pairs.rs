//! The state of one comparison on the screen.

use std::sync::Arc;

use super::keys::{Aspect, Command};
use crate::analysis::compare::{Comparison, Status, Totals, severity};
use crate::analysis::difference::Difference;
use crate::analysis::layers::LayerMap;
use crate::checkpoint::select::Filter;
use crate::engine::Ticket;
use crate::human;
use crate::tui::action::Action;
use crate::tui::canvas::Extent;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::layer_map::{MapView, Reading};

type Metric = fn(&Difference) -> f64;

/// For the map, and from the table's fourth column on. In each, more is worse.
pub const METRICS: [(&str, Metric); 4] = [
    ("relative error", severity),
    ("largest error", |found| found.max_abs),
    ("1 − cosine", |found| 1.0 - found.cosine()),
    ("share differing", |found| found.differing as f64 / found.elements.max(1) as f64),
];
const FIRST_METRIC: usize = 3;

pub struct Pairs {
    pub comparison: Arc<Comparison>,
    pub ticket: Ticket,
    pub aspect: Aspect,
    pub filter: Filter,
    pub hides_matches: bool,
    /// A column, and whether its largest comes first.
    pub sort: (usize, bool),
    pub rows: Vec<usize>,
    pub cursor: Cursor,
    pub totals: Totals,
    /// The largest finite relative error, which fills a bar.
    pub worst: f64,
    pub map: Option<MapView>,
    pub metric: usize,
    /// Each with its mark; a key has `#`.
    pub changes: Vec<(char, String)>,
    pub scroll: Cursor,
}

impl Pairs {
    pub fn new(comparison: Arc<Comparison>, ticket: Ticket) -> Self {
        let (filter, rows, cursor, totals, changes, scroll) = Default::default();
        let (aspect, sort) = (Aspect::Table, (FIRST_METRIC, true));
        let mut screen = Self {
            comparison,
            ticket,
            aspect,
            filter,
            hides_matches: false,
            sort,
            rows,
            cursor,
            totals,
            worst: 0.0,
            map: None,
            metric: 0,
            changes,
            scroll,
        };
        screen.refresh();
        screen
    }

    /// Whether the inspector is beside it.
    pub fn is_list(&self) -> bool {
        matches!(self.aspect, Aspect::Table | Aspect::Unpaired)
    }

    pub fn current(&self) -> Option<usize> {
        match self.aspect {
            Aspect::Map => Some(self.map.as_ref()?.current()?.0),
            Aspect::Metadata => None,
            _ => self.rows.get(self.cursor.at).copied(),
        }
    }

    pub fn set_filter(&mut self, filter: Filter) {
        self.filter = filter;
        self.refresh();
    }

    /// Shows the pair under the map's cursor in the table.
    pub fn open_cell(&mut self) {
        let Some(pair) = self.current() else { return };
        (self.aspect, self.filter, self.hides_matches) = (Aspect::Table, Filter::default(), false);
        self.refresh();
        self.cursor.at = self.rows.iter().position(|&other| other == pair).unwrap_or(0);
    }

    pub fn apply(&mut self, action: Action, extent: Extent) {
        match (action.as_own(), self.aspect, &mut self.map) {
            (Some(Command::Show(aspect)), ..) => return self.show(aspect),
            (Some(Command::HideEqual), ..) => self.hides_matches ^= true,
            (Some(Command::NextMetric), ..) => self.metric = (self.metric + 1) % METRICS.len(),
            (Some(Command::Sort), ..) => self.sort_by((self.sort.0 + 1) % (FIRST_METRIC + METRICS.len())),
            (Some(Command::Reverse), ..) => self.sort_by(self.sort.0),
            (None, ..) if let Action::SortBy(column) = action => {
                self.sort_by(if column < FIRST_METRIC + METRICS.len() { column } else { FIRST_METRIC })
            }
            (_, Aspect::Map, Some(map)) => return map.apply(action, extent),
            (_, Aspect::Metadata, _) => return self.scroll.scroll(action, extent.rows, extent.len),
            _ => return self.cursor.apply(action, extent.rows, self.rows.len()),
        }
        self.refresh();
    }

    pub fn show(&mut self, aspect: Aspect) {
        let comparison = &self.comparison;
        let is_new_map = aspect == Aspect::Map && self.map.is_none();
        if is_new_map {
            self.map = Some(MapView::new(LayerMap::of(comparison.pairs.iter().map(|pair| pair.name()))));
        } else if aspect == Aspect::Metadata && self.changes.is_empty() {
            self.changes = comparison
                .metadata
                .iter()
                .flat_map(|change| [('#', change.key.clone())].into_iter().chain(change.lines()))
                .collect();
        }
        self.aspect = aspect;
        self.refresh();
        self.map.iter_mut().filter(|_| is_new_map).for_each(MapView::go_to_greatest);
    }

    fn sort_by(&mut self, column: usize) {
        self.sort = (column, if column == self.sort.0 { !self.sort.1 } else { column >= FIRST_METRIC });
        self.cursor.at = 0;
    }

    /// Takes in the results so far. A cursor that has left the first row stays on its pair.
    pub fn refresh(&mut self) {
        let comparison = &*self.comparison;
        let kept = self.rows.get(self.cursor.at).copied().filter(|_| self.cursor.at > 0);
        let difference = |pair: usize| comparison.outcome(pair)?.difference;
        let is_listed = |&pair: &usize| {
            let status = comparison.outcome(pair).map(|outcome| outcome.status);
            !(self.hides_matches && status.is_some_and(Status::is_match))
                && (self.aspect != Aspect::Unpaired || status.is_some() && difference(pair).is_none())
                && self
                    .filter
                    .passes_either([0, 1].map(|side| comparison.entry(&comparison.pairs[pair], side)))
        };
        let mut rows: Vec<usize> = comparison.worst_first().into_iter().rev().filter(is_listed).collect();
        let type_name = |pair: usize, side| {
            comparison.entry(&comparison.pairs[pair], side).map(|entry| entry.type_name())
        };
        match self.sort.0 {
            0 => rows.sort_by(|&a, &b| {
                human::natural_order(comparison.pairs[a].name(), comparison.pairs[b].name())
            }),
            side @ (1 | 2) => rows.sort_by_key(|&pair| type_name(pair, side - 1)),
            FIRST_METRIC => {}
            // Cached, since results keep arriving during the sort. Bits order as these values do.
            column => rows.sort_by_cached_key(|&pair| {
                difference(pair).map(|found| METRICS[column - FIRST_METRIC].1(&found).abs().to_bits())
            }),
        }
        if self.sort.1 {
            rows.reverse();
        }
        self.cursor.at = kept.and_then(|kept| rows.iter().position(|&pair| pair == kept)).unwrap_or(0);
        self.rows = rows;
        self.totals = comparison.totals();
        let errors = (0..comparison.pairs.len()).filter_map(difference).map(|found| found.rel_l2());
        self.worst = errors.filter(|error| error.is_finite()).fold(0.0, f64::max);
        let read = |pair| match comparison.outcome(pair).map(|outcome| (outcome.status, outcome.difference)) {
            None => Reading::Pending,
            Some((status, None)) => {
                if status.is_match() {
                    Reading::Amount(0.0)
                } else {
                    Reading::Alarm
                }
            }
            Some((_, Some(found))) => Some(METRICS[self.metric].1(&found))
                .filter(|amount| amount.is_finite())
                .map_or(Reading::Alarm, |amount| Reading::Amount(amount.max(0.0))),
        };
        self.map.iter_mut().filter(|_| self.aspect == Aspect::Map).for_each(|map| map.fill(read));
    }
}
