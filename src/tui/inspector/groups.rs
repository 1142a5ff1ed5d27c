//! The heads or the experts of a tensor, ranked. Numbered experts are listed with the others of their layer.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::axes::SiblingExperts;
use super::target::Target;
use crate::analysis::groups::{AxisSplit, GroupBy, GroupFigures, Grouping, by_group};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human::{self, significant};
use crate::engine::{Query, Subject};
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, ScreenCommand, cycled};
use crate::tui::events::keymap::{Section, bind};
use crate::tui::widgets::bars;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table};

#[rustfmt::skip]
pub static KEYS: Section = Section { title: "Heads or experts of a tensor", bindings: &[
    bind("p", Action::own(&GroupsAction::NextOrder), "rank by", "rank the heads or experts by the next column"),
    bind("Enter", Action::Enter, "values", "to the values of this head or expert"),
]};

#[derive(Clone, Copy)]
pub enum GroupsAction {
    NextOrder,
}

impl ScreenCommand for GroupsAction {}

#[derive(Clone, Copy, PartialEq)]
enum GroupColumn {
    Name,
    Change,
    Rms,
    Largest,
    Bar,
}

impl GroupColumn {
    fn amount(self, figures: GroupFigures) -> f64 {
        match self {
            Self::Change => figures.rel_l2(),
            Self::Largest => figures.max_abs,
            Self::Name | Self::Rms | Self::Bar => figures.rms(),
        }
    }
}

/// The query for the statistics of each head or stacked expert. The second subject is the difference of a pair.
#[derive(Hash)]
struct SplitFiguresQuery(Subject, Option<Subject>, AxisSplit);

impl Query for SplitFiguresQuery {
    type Answer = Vec<GroupFigures>;

    fn answer(&self, control: &Control) -> Result<Self::Answer> {
        let tensors = || [&self.0].into_iter().chain(&self.1).map(|subject| &subject.tensor);
        control.expect(tensors().map(Tensor::bytes).sum());
        let figures = by_group(
            &self.0.tensor,
            self.1.as_ref().map(|difference| &difference.tensor),
            &Grouping::Split(self.2.clone()),
            control,
        );
        Tensor::verify_all(tensors())?;
        figures
    }
}

/// The query for the statistics of each of a layer's numbered experts.
struct SiblingFiguresQuery(Arc<Checkpoint>, SiblingExperts);

impl Hash for SiblingFiguresQuery {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.0, self.1.entries.first()).hash(state);
    }
}

impl Query for SiblingFiguresQuery {
    type Answer = Vec<GroupFigures>;

    fn answer(&self, control: &Control) -> Result<Self::Answer> {
        let tensors =
            self.1.entries.iter().map(|&(_, entry)| self.0.tensor(entry)).collect::<Result<Vec<_>>>()?;
        control.expect(tensors.iter().map(Tensor::bytes).sum());
        let figures = tensors.iter().map(|tensor| GroupFigures::of(tensor, None, control)).collect();
        Tensor::verify_all(&tensors)?;
        figures
    }
}

#[derive(Default)]
pub struct GroupsView {
    cursor: Cursor,
    /// The column to sort by. Until the user chooses one, it is the first numeric column.
    order: Option<GroupColumn>,
}

fn fields(target: &Target) -> &'static [GroupColumn] {
    match target.compared_sides() {
        Some(_) => &[
            GroupColumn::Name,
            GroupColumn::Change,
            GroupColumn::Rms,
            GroupColumn::Largest,
            GroupColumn::Bar,
        ],
        None => &[GroupColumn::Name, GroupColumn::Rms, GroupColumn::Largest, GroupColumn::Bar],
    }
}

impl GroupsView {
    pub fn reset(&mut self) {
        self.cursor = Cursor::default();
    }

    fn order(&self, fields: &[GroupColumn]) -> GroupColumn {
        self.order.filter(|field| fields.contains(field)).unwrap_or(fields[1])
    }

    pub fn apply(&mut self, action: Action, target: &Target, pane_size: PaneSize) {
        let fields = fields(target);
        let sortable = &fields[..fields.len() - 1];
        self.order = match (action.as_own(), action) {
            (Some(GroupsAction::NextOrder), _) => Some(cycled(sortable, self.order(fields), 1)),
            (None, Action::SortBy(column)) => sortable.get(column).copied(),
            (None, _) => return self.cursor.apply(action, pane_size.rows, pane_size.len),
        };
        self.reset();
    }

    /// Draws the ranking, and reports the index of the head or expert under the cursor as the pane's position.
    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect, target: &Target, subject: &Subject) {
        let (figures, by) = match (&target.axes.split, &target.axes.siblings, target.compared_sides()) {
            (Some(split), _, Some([a, _, difference])) => (
                canvas.answer(area, SplitFiguresQuery(a.clone(), Some(difference.clone()), split.clone())),
                split.by,
            ),
            (Some(split), _, None) => {
                (canvas.answer(area, SplitFiguresQuery(subject.clone(), None, split.clone())), split.by)
            }
            (None, Some(siblings), _) if target.pair.is_none() => (
                canvas.answer(area, SiblingFiguresQuery(target.checkpoint.clone(), siblings.clone())),
                GroupBy::Expert,
            ),
            (None, ..) => {
                return canvas.note(area, "No heads or experts are known in this tensor.", theme::DIM);
            }
        };
        let Some(figures) = figures else { return };
        let fields = fields(target);
        let order = self.order(fields);
        let measure = if order == GroupColumn::Name { fields[1] } else { order };
        let amount = |group: usize| measure.amount(figures[group]);
        let mut ranked: Vec<usize> = (0..figures.len()).collect();
        ranked.sort_by(|&a, &b| amount(b).total_cmp(&amount(a)));
        let Some(&middle) = ranked.get(ranked.len() / 2) else { return };
        let largest =
            ranked.iter().map(|&group| amount(group)).find(|amount| amount.is_finite()).unwrap_or(1.0);
        if order == GroupColumn::Name {
            ranked.sort_unstable();
        }
        if area.height >= 8 {
            let count = Span::styled(human::counted(figures.len(), by.noun()), theme::STRONG);
            let median = Span::styled(significant(amount(middle), 4), theme::STRONG);
            let label = format!("   median {} ", column(measure, by).heading);
            canvas.line(
                area.cut_top(1 + u16::from(area.height >= 12)),
                vec![count, Span::styled(label, theme::DIM), median],
            );
        }

        let columns: Vec<Column> = fields.iter().map(|&field| column(field, by)).collect();
        let sorted =
            fields.iter().position(|&field| field == order).map(|at| (at, order != GroupColumn::Name));
        let table = Table { columns: &columns, len: ranked.len(), cursor: Some(self.cursor), sorted };
        table.draw(canvas, area, |row, column, width| {
            let group = ranked[row];
            match (fields[column], fields[column].amount(figures[group])) {
                (GroupColumn::Name, _) => name_cell(target, group),
                (GroupColumn::Bar, _) => {
                    Line::styled(bars::slim(amount(group) / largest, width), theme::ACCENT)
                }
                (_, amount) if amount.is_finite() => significant(amount, 4).into(),
                (_, amount) => Line::styled(significant(amount, 4), theme::BAD),
            }
        });
        canvas.report_position(ranked.get(self.cursor.at).map(|&group| group as u64));
    }
}

fn column(field: GroupColumn, by: GroupBy) -> Column {
    match field {
        GroupColumn::Name => Column::text(by.noun(), 11, 1),
        GroupColumn::Change => Column::number("change", 9, 2),
        GroupColumn::Rms => Column::number("RMS", 9, 3),
        GroupColumn::Largest => Column::number("max |x|", 9, 4),
        GroupColumn::Bar => Column::text("", 8, 0),
    }
}

/// Returns the name of a head or expert. Among numbered experts, that of the inspected tensor is highlighted.
fn name_cell(target: &Target, group: usize) -> Line<'static> {
    match (&target.axes.split, &target.axes.siblings) {
        (Some(split), _) => split.name(group as u64).into(),
        (None, Some(siblings)) => {
            let style = if group == siblings.own { theme::KEY } else { theme::PLAIN };
            Line::styled(format!("expert {}", siblings.entries[group].0), style)
        }
        (None, None) => Line::default(),
    }
}
