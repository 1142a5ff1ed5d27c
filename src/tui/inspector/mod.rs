//! The pane that looks inside one tensor or one pair. Each tab is a file.

mod axes;
mod bytes;
mod grid;
mod groups;
mod heatmap;
mod histogram;
mod jumps;
pub mod keys;
mod overview;
mod precision;
mod rows;
mod sheet;
mod spectrum;
mod target;

use ratatui::layout::Rect;

pub use heatmap::ImageRequest;
pub use target::Target;

use super::drawing::canvas::{Canvas, PaneSize};
use super::drawing::theme;
use super::events::action::{Action, Landmark, Motion, Pane, Tab, cycled};
use super::events::effect::JobRequest;
use super::events::keymap::Section;
use super::widgets::cursor::Cursor;
use crate::analysis::groups::GroupBy;
use crate::display::human;
use crate::engine::{Subject, SubjectId};
use crate::error::Result;
use crate::shape::{self, Shape};

/// A remote tensor up to this size is fetched whole without asking.
const FREE_DOWNLOAD: u64 = 4 << 20;

pub struct Inspector {
    pub tab: Tab,
    /// The side of a pair that is shown: 0 for A, 1 for B and 2 for their difference.
    pub side: usize,
    /// The element under the cursor, in every tab.
    at: u64,
    followed: Option<SubjectId>,
    followed_shape: Shape,
    fetched: Vec<SubjectId>,
    histogram: histogram::HistogramView,
    grid: grid::ValuesView,
    heatmap: heatmap::HeatmapView,
    rows: rows::RowsView,
    groups: groups::GroupsView,
    types: Cursor,
}

impl Default for Inspector {
    fn default() -> Self {
        Self {
            tab: Tab::Overview,
            side: 2,
            at: 0,
            followed: None,
            followed_shape: Shape::new(),
            fetched: Vec::new(),
            histogram: Default::default(),
            grid: Default::default(),
            heatmap: Default::default(),
            rows: Default::default(),
            groups: Default::default(),
            types: Cursor::default(),
        }
    }
}

impl Inspector {
    /// Switches to `target` and resets the cursor and the zoom. They are kept if `target` is the same tensor, or has
    /// the same shape and is in another model or a sibling expert.
    pub fn follow(&mut self, target: &Target) {
        let before = self.followed.replace(target.id);
        let Some(before) = before.filter(|&before| before != target.id) else {
            return self.followed_shape.clone_from(&target.entry.shape);
        };
        let is_other_model = matches!(
            (before, target.id),
            (SubjectId::Entry { checkpoint: old, .. }, SubjectId::Entry { checkpoint: new, .. }) if old != new
        );
        let is_other_expert = target.axes.siblings.as_ref().is_some_and(|siblings| {
            let id = |entry| SubjectId::Entry { checkpoint: target.checkpoint.id, entry };
            siblings.entries.iter().any(|&(_, entry)| id(entry) == before)
        });
        let is_counterpart = (is_other_model || is_other_expert) && self.followed_shape == target.entry.shape;
        if !is_counterpart {
            self.at = 0;
            self.grid = Default::default();
            self.histogram.reset();
            self.heatmap.reset();
            self.rows.reset();
            self.groups.reset();
        }
        self.followed_shape.clone_from(&target.entry.shape);
    }

    /// Shows the value at `position` and returns true, unless the inspector has moved on from `id`.
    pub fn reveal(&mut self, id: SubjectId, position: u64) -> bool {
        let is_current = self.followed == Some(id);
        if is_current {
            self.at = position;
            if self.tab != Tab::Bytes {
                self.tab = Tab::Values;
            }
            self.grid.centre();
        }
        is_current
    }

    /// Returns the keys of the current tab. They also apply while the list has the focus, unless the list binds them.
    pub fn keys(&self, target: &Target) -> Vec<&'static Section> {
        let mut sections = Vec::new();
        if target.pair.is_some() {
            sections.push(&keys::PAIR);
        }
        sections.push(&keys::VIEWS);
        sections.extend(keys::of(self.tab));
        sections
    }

    /// Returns whether `action` is a command that one of its views defines.
    pub fn owns(action: Action) -> bool {
        action.as_own::<rows::RowsAction>().is_some() || action.as_own::<groups::GroupsAction>().is_some()
    }

    /// Returns whether the cursor is on one value, which is then what a copy takes.
    pub fn is_on_value(&self) -> bool {
        matches!(self.tab, Tab::Values | Tab::Bytes)
    }

    /// Returns the text that the current view is searched for; `None` if it has no search.
    pub fn search(&self) -> Option<&str> {
        (self.tab == Tab::Rows).then_some(&self.rows.search)
    }

    pub fn set_search(&mut self, text: &str) -> Result<()> {
        self.rows.set_search(text);
        Ok(())
    }

    /// Drops the selected block, or else the list of nearest rows. Returns whether there was one.
    pub fn drop_selection(&mut self) -> bool {
        self.grid.anchor.take().is_some() || self.tab == Tab::Rows && self.rows.near.take().is_some()
    }

    pub fn show_nearest_rows(&mut self, row: u64) {
        self.tab = Tab::Rows;
        self.rows.show_nearest(row);
    }

    /// Returns the block that is selected in the grid, as a slice.
    pub fn selection(&self, target: &Target) -> Option<String> {
        Some(grid::slice(target.subject.as_ref().ok()?.tensor.shape(), self.grid.anchor?, self.at))
    }

    /// Returns the cursor's position clamped to `subject`. The sides of a pair share the cursor but may differ in size.
    fn at_in(&self, subject: &Subject) -> u64 {
        self.at.min(subject.tensor.len() - 1)
    }

    pub fn image(&self, target: &Target, pane_size: PaneSize) -> Option<ImageRequest> {
        let subject = target.subject.as_ref().ok().filter(|subject| !subject.tensor.is_empty())?;
        Some(self.heatmap.image(target, subject, self.at_in(subject), pane_size))
    }

    pub fn go_to(&mut self, target: &Target, index: &str) -> Result<()> {
        let position = jumps::position_of(target.subject.clone()?.tensor.shape(), index)?;
        self.reveal(target.id, position);
        Ok(())
    }

    /// Returns the entry of another numbered expert, if that is where `action` leads.
    pub fn sibling_for(&mut self, action: Action, target: &Target, pane_size: PaneSize) -> Option<usize> {
        let siblings = target.axes.siblings.as_ref().filter(|_| target.pair.is_none())?;
        let place = match (action, self.tab) {
            (Action::StepSlice(by), _) => siblings.own.saturating_add_signed(by as isize),
            (Action::Enter, Tab::Groups) => {
                self.tab = Tab::Values;
                pane_size.position? as usize
            }
            _ => return None,
        };
        Some(siblings.entries.get(place)?.1)
    }

    /// Returns the views that `target` has.
    fn tabs(&self, target: &Target) -> Vec<Tab> {
        let is_offered = |&tab: &Tab| tab != Tab::Groups || tab == self.tab || target.axes.by().is_some();
        Tab::ALL.into_iter().filter(is_offered).collect()
    }

    /// Applies `action`. Returns a job if the action needs one, such as a search for a value.
    pub fn apply(&mut self, action: Action, target: &Target, pane_size: PaneSize) -> Option<JobRequest> {
        let subject = target.subject.as_ref().ok().filter(|subject| !subject.tensor.is_empty());
        match (action, self.tab, subject) {
            (Action::ShowTab(tab), ..) => self.tab = tab,
            (Action::StepTab(by), ..) => self.tab = cycled(&self.tabs(target), self.tab, by),
            (Action::NextSide, ..) => {
                self.side = (self.side + 1) % 3;
                self.rows.reset();
            }
            (Action::Fetch, ..) => self.fetched.push(target.id),
            (Action::Jump(Landmark::LargestDifference), ..) => {
                return Some(jumps::find(target.id, &target.sides()?[2], Landmark::LargestDifference, 0));
            }
            (_, _, None) => {}
            (Action::Jump(landmark), _, Some(subject)) => {
                return Some(jumps::find(target.id, subject, landmark, self.at));
            }
            (Action::Copy, _, Some(subject)) => return Some(jumps::copy_value(subject, self.at)),
            (Action::StepSlice(by), Tab::Values | Tab::Bytes | Tab::Heatmap, Some(subject))
                if let Some(next) = target.axes.stepped(subject.tensor.shape(), self.at_in(subject), by) =>
            {
                self.at = next;
                self.grid.centre();
            }
            (Action::Enter, Tab::Heatmap, _) if self.heatmap.filters(target).is_some() => {
                self.reveal(target.id, self.at);
            }
            (Action::Enter, Tab::Heatmap, Some(subject)) => {
                return Some(jumps::find_peak(
                    target.id,
                    self.heatmap.under_cursor(subject, self.at_in(subject), pane_size),
                ));
            }
            (Action::Enter, Tab::Rows, _) => {
                self.reveal(target.id, pane_size.position?);
            }
            (_, Tab::Rows, _) => self.rows.apply(action, target, pane_size),
            (Action::Enter, Tab::Groups, Some(subject)) => {
                let split = target.axes.split.as_ref()?;
                let stride = shape::strides(subject.tensor.shape())[split.axis];
                self.reveal(target.id, split.range(pane_size.position?).start * stride);
            }
            (_, Tab::Groups, _) => self.groups.apply(action, target, pane_size),
            (Action::Enter, Tab::Values, _) => self.tab = Tab::Bytes,
            (Action::Enter | Action::Move(Motion::Down), Tab::Overview, _)
            | (Action::Enter, Tab::Bytes, _) => self.tab = Tab::Values,
            (_, Tab::Overview, _) => self.histogram.apply(action),
            (_, Tab::Values | Tab::Bytes, Some(subject)) => {
                self.at = self.grid.apply(action, subject.tensor.shape(), self.at, pane_size)
            }
            (_, Tab::Heatmap, Some(subject)) => {
                self.at = self.heatmap.apply(action, target, subject, self.at_in(subject), pane_size)
            }
            (_, Tab::Precision, _) => self.types.apply(action, pane_size.rows, pane_size.len),
            (_, Tab::Spectrum, _) => {}
        }
        None
    }

    fn tab_name(&self, tab: Tab, target: &Target) -> String {
        match tab {
            Tab::Heatmap if self.heatmap.filters(target).is_some() => "Filters".into(),
            Tab::Groups if target.axes.by() == Some(GroupBy::Expert) => "Experts".into(),
            Tab::Groups => "Heads".into(),
            _ => format!("{tab:?}"),
        }
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect, target: &Target) {
        let tabs = Vec::from_iter(
            self.tabs(target)
                .into_iter()
                .map(|tab| (self.tab_name(tab, target), Action::ShowTab(tab), tab == self.tab)),
        );
        let has_room = usize::from(area.width) >= target.name.len() + 60;
        let mut area = canvas.pane(area, Pane::Detail, if has_room { target.name } else { "" }, &tabs);
        area = match self.tab {
            Tab::Overview => overview::facts(canvas, area, target, !has_room),
            _ => overview::heading(canvas, area, target, !has_room),
        };
        let subject = match &target.subject {
            Ok(subject) if subject.tensor.is_empty() => {
                return canvas.note(area, "It has no values.", theme::DIM);
            }
            Ok(subject) => subject,
            Err(cause) => return canvas.note(area, &cause.to_string(), theme::BAD),
        };
        let at = self.at_in(subject);
        let whole: &Subject =
            target.sides().filter(|_| self.tab == Tab::Overview).map_or(subject, |sides| &sides[2]);
        let of_siblings = if self.tab == Tab::Groups { target.remote_bytes_of_groups() } else { 0 };
        let download = whole.tensor.remote_bytes().max(of_siblings);
        match self.tab {
            Tab::Values => self.grid.draw(canvas, area, target, subject, at),
            Tab::Bytes => bytes::draw(canvas, area, target, subject, at),
            _ if download > FREE_DOWNLOAD && !self.fetched.contains(&target.id) => {
                let text = format!(
                    "This view reads every value. Press F to download {}.\n ",
                    human::bytes(download)
                );
                area = canvas.paragraph(area, &text, theme::WARNING);
                grid::corner(canvas, Rect { height: area.height.min(7), ..area }, target, subject);
            }
            Tab::Overview => overview::draw(canvas, area, target, subject, &self.histogram),
            Tab::Heatmap => self.heatmap.draw(canvas, area, target, subject, at),
            Tab::Rows => self.rows.draw(canvas, area, target, subject),
            Tab::Groups => self.groups.draw(canvas, area, target, subject),
            Tab::Precision => precision::draw(canvas, area, target, subject, self.types),
            Tab::Spectrum => spectrum::draw(canvas, area, subject),
        }
    }
}
