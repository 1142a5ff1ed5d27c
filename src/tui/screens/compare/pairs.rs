//! The state of one comparison on the screen.

use std::sync::Arc;

use super::changes::SettingsView;
use super::columns::{ErrorMeasure, PairField};
use super::keys::CompareView;
use super::unpaired::Unpaired;
use crate::analysis::compare::{Comparison, Judgement, Totals};
use crate::analysis::group_map::GroupMap;
use crate::analysis::groups::GroupBy;
use crate::analysis::layers::LayerMap;
use crate::anatomy;
use crate::checkpoint::select::Filter;
use crate::engine::{JobState, Ticket};
use crate::tui::drawing::canvas::PaneSize;
use crate::tui::events::action::Action;
use crate::tui::events::effect::JumpTarget;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::group_map::GroupMapView;
use crate::tui::widgets::layer_map::{CellValue, MapView};

/// The least error that fills a bar, so that rounding noise does not look large when nothing is worse.
const LEAST_FULL_BAR: f64 = 1e-3;

pub struct Pairs {
    pub comparison: Arc<Comparison>,
    pub ticket: Ticket,
    pub totals: Totals,
    pub view: CompareView,
    pub filter: Filter,
    pub hides_matches: bool,
    pub fields: Vec<PairField>,
    /// The field to sort by, and whether the order is descending.
    pub sort: (PairField, bool),
    pub rows: Vec<usize>,
    pub cursor: Cursor,
    /// Whether the cursor follows its pair as results arrive. Otherwise it stays on the worst.
    is_cursor_placed: bool,
    /// The largest finite error, which fills a bar.
    pub worst: f64,
    pub unpaired: Unpaired,
    pub map: Option<MapView>,
    /// The maps by head and by expert, if the models have those. They are created with the map of roles.
    pub group_maps: Vec<GroupMapView>,
    /// Whether the user has moved the map's cursor. Until then it stays on the worst cell.
    is_map_cursor_placed: bool,
    /// What the map is coloured by.
    pub measure: ErrorMeasure,
    pub changes: SettingsView,
}

impl Pairs {
    pub fn new(comparison: Arc<Comparison>, ticket: Ticket, jump: &JumpTarget) -> Self {
        let measure = ErrorMeasure::main(&comparison);
        let mut pairs = Self {
            ticket,
            totals: Totals::default(),
            view: CompareView::Table,
            filter: Filter::default(),
            hides_matches: false,
            fields: PairField::all(&comparison),
            sort: (PairField::Measure(measure), true),
            rows: Vec::new(),
            cursor: Cursor::default(),
            is_cursor_placed: false,
            worst: 0.0,
            unpaired: Unpaired::default(),
            map: None,
            group_maps: Vec::new(),
            is_map_cursor_placed: false,
            measure,
            changes: SettingsView::default(),
            comparison,
        };
        let first_view = if pairs.comparison.pairs.is_empty() {
            CompareView::Metadata
        } else if *jump == JumpTarget::Map {
            CompareView::Map
        } else {
            CompareView::Table
        };
        pairs.show(first_view);
        if let JumpTarget::Tensor(name) = jump
            && let Some(pair) = pairs.comparison.pair_with(name)
        {
            pairs.go_to(pair);
        }
        pairs
    }

    /// Returns the user's current location, so that a comparison that replaces this one can return to it.
    pub fn place(&self) -> JumpTarget {
        match self.current() {
            _ if self.view == CompareView::Map => JumpTarget::Map,
            Some(pair) if self.is_cursor_placed => {
                JumpTarget::Tensor(self.comparison.pairs[pair].name().into())
            }
            _ => JumpTarget::Top,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.ticket.state() == JobState::Done && !self.comparison.can_search()
    }

    /// Returns whether the current view is a list, which has the inspector beside it.
    pub fn is_list(&self) -> bool {
        matches!(self.view, CompareView::Table | CompareView::Unpaired)
    }

    pub fn current(&self) -> Option<usize> {
        match self.view {
            CompareView::Table => self.rows.get(self.cursor.at).copied(),
            CompareView::Unpaired => self.unpaired.current(),
            CompareView::Map => Some(self.map.as_ref()?.current()?.0),
            CompareView::Groups(_) => Some(self.group_map()?.current()?.0),
            CompareView::Metadata => None,
        }
    }

    pub fn set_filter(&mut self, filter: Filter) {
        self.filter = filter;
        self.refresh();
    }

    pub fn toggle_matches(&mut self) {
        self.hides_matches = !self.hides_matches;
        self.refresh();
    }

    /// Shows the pair under the map's cursor in the table.
    pub fn open_cell(&mut self) {
        if let Some(pair) =
            self.current().filter(|_| matches!(self.view, CompareView::Map | CompareView::Groups(_)))
        {
            self.go_to(pair);
        }
    }

    pub fn show_in_file_order(&mut self, pair: usize) {
        self.sort = (PairField::Order, false);
        self.go_to(pair);
    }

    pub fn go_to(&mut self, pair: usize) {
        self.filter = Filter::default();
        self.hides_matches = false;
        self.show(CompareView::Table);
        self.cursor.at = self.rows.iter().position(|&other| other == pair).unwrap_or(0);
        self.is_cursor_placed = true;
    }

    /// Applies a motion or a click to the current view.
    pub fn navigate(&mut self, action: Action, pane_size: PaneSize) {
        match self.view {
            CompareView::Table => {
                if let Action::SortBy(column) = action {
                    return self.sort_by(self.fields[column]);
                }
                self.cursor.apply(action, pane_size.rows, self.rows.len());
                self.is_cursor_placed = self.cursor.at > 0;
            }
            CompareView::Unpaired => self.unpaired.navigate(action, pane_size),
            CompareView::Map => {
                if let Some(map) = &mut self.map {
                    map.apply(action, pane_size);
                    self.is_map_cursor_placed = true;
                }
            }
            CompareView::Groups(_) => self.group_map_mut().into_iter().for_each(|map| map.apply(action)),
            CompareView::Metadata => self.changes.scroll.scroll(action, pane_size.rows, pane_size.len),
        }
    }

    pub fn show(&mut self, view: CompareView) {
        if let Some(map) = self.group_map_mut() {
            map.stop_reading();
        }
        self.view = view;
        if view == CompareView::Map && self.map.is_none() {
            let layers = layers_of(&self.comparison);
            let of_groups =
                |by| GroupMap::of_comparison(&self.comparison, &layers, by).map(GroupMapView::new);
            self.group_maps = [GroupBy::Head, GroupBy::Expert].into_iter().filter_map(of_groups).collect();
            self.map = Some(MapView::new(layers));
        }
        self.refresh();
    }

    /// Returns the map of roles, and then those of heads and of experts.
    pub fn maps(&self) -> impl Iterator<Item = CompareView> + Clone {
        [CompareView::Map].into_iter().chain(self.group_maps.iter().map(|map| CompareView::Groups(map.by())))
    }

    pub fn show_next_map(&mut self) {
        self.show(after(self.maps(), self.view));
    }

    pub fn group_map(&self) -> Option<&GroupMapView> {
        self.group_maps.iter().find(|map| CompareView::Groups(map.by()) == self.view)
    }

    pub fn group_map_mut(&mut self) -> Option<&mut GroupMapView> {
        self.group_maps.iter_mut().find(|map| CompareView::Groups(map.by()) == self.view)
    }

    pub fn next_measure(&mut self) {
        let measures = self.fields.iter().filter_map(|field| match field {
            PairField::Measure(measure) => Some(*measure),
            _ => None,
        });
        self.measure = after(measures, self.measure);
        self.refresh();
    }

    pub fn sort_by_next(&mut self) {
        self.sort_by(after(
            self.fields.iter().copied().filter(|&field| field != PairField::Bar),
            self.sort.0,
        ));
    }

    /// Sorts by `field`. Sorting by the same field again reverses the order.
    pub fn sort_by(&mut self, field: PairField) {
        let field = if field == PairField::Bar {
            PairField::Measure(ErrorMeasure::main(&self.comparison))
        } else {
            field
        };
        let is_descending =
            if field == self.sort.0 { !self.sort.1 } else { matches!(field, PairField::Measure(_)) };
        self.sort = (field, is_descending);
        self.is_cursor_placed = false;
        self.refresh();
    }

    /// Updates the totals and the current view with the results so far.
    pub fn refresh(&mut self) {
        self.totals = self.comparison.totals();
        match self.view {
            CompareView::Table => self.refresh_table(),
            CompareView::Unpaired => self.unpaired.refresh(&self.comparison, &self.filter),
            CompareView::Map => {
                if let Some(map) = &mut self.map {
                    map.fill(|pair| cell_value(self.measure, self.comparison.outcome(pair)));
                    if !self.is_map_cursor_placed {
                        map.go_to_greatest();
                    }
                }
            }
            CompareView::Groups(_) => {}
            CompareView::Metadata => self.changes.refresh(&self.comparison),
        }
    }

    fn refresh_table(&mut self) {
        let comparison = &*self.comparison;
        let kept = self.current().filter(|_| self.is_cursor_placed);
        let is_listed = |&pair: &usize| {
            let is_match = comparison.outcome(pair).is_some_and(|outcome| !outcome.is_fault());
            let entries = [0, 1].map(|side| comparison.entry(&comparison.pairs[pair], side));
            let is_hidden_match = self.hides_matches && is_match;
            !is_hidden_match && self.filter.passes_either(entries)
        };
        let mut rows: Vec<usize> = comparison.worst_first().into_iter().filter(is_listed).collect();
        self.sort.0.sort(comparison, &mut rows);
        if self.sort.1 {
            rows.reverse();
        }
        self.cursor.at = kept.and_then(|kept| rows.iter().position(|&pair| pair == kept)).unwrap_or(0);
        self.rows = rows;
        let errors =
            (0..comparison.pairs.len()).filter_map(|pair| comparison.outcome(pair)).map(Judgement::severity);
        self.worst = errors.filter(|error| error.is_finite()).fold(LEAST_FULL_BAR, f64::max);
    }
}

/// Returns the pairs by layer and role, in the order in which side A runs them. What only B has comes after.
fn layers_of(comparison: &Comparison) -> LayerMap {
    let ranks = comparison.sides.each_ref().map(|side| anatomy::ranks(side));
    let rank = |pair: usize| match comparison.file_order(pair) {
        (0, entry) => ranks[0][entry],
        (_, entry) => ranks[0].len() + ranks[1][entry],
    };
    LayerMap::of(comparison.pairs.iter().map(|pair| pair.name())).in_order(rank)
}

/// Returns the item that follows `current`, or else the first.
fn after<T: Copy + PartialEq>(items: impl Iterator<Item = T> + Clone, current: T) -> T {
    items.clone().skip_while(|&item| item != current).skip(1).chain(items).next().unwrap_or(current)
}

fn cell_value(measure: ErrorMeasure, outcome: Option<&Judgement>) -> CellValue {
    let Some(outcome) = outcome else { return CellValue::Pending };
    match measure.of(outcome) {
        Some(amount) if amount.is_finite() && (amount > 0.0 || !outcome.is_fault()) => {
            CellValue::Amount(amount.max(0.0))
        }
        None if !outcome.is_fault() => CellValue::Amount(0.0),
        _ => CellValue::Alarm,
    }
}
