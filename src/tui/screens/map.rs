//! The whole model at a glance: layers by role, and where the bytes go.

use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::tensors::columns::Field;
use crate::analysis::layers::LayerMap;
use crate::analysis::survey::Survey;
use crate::checkpoint::Checkpoint;
use crate::human::{self, significant};
use crate::tui::action::{Action, Pane};
use crate::tui::canvas::{Canvas, Cut};
use crate::tui::keymap::{Section, bind};
use crate::tui::screen::{Listing, Scene, Scope, Screen, Turn};
use crate::tui::theme;
use crate::tui::widgets::bars::{self, Shares};
use crate::tui::widgets::layer_map::{MapView, Reading, kind_letter, kind_style};
use crate::tui::widgets::table::fitted;
use crate::tui::workspace::Workspace;

const MEASURES: [(&str, Field); 6] = [
    ("dtype", Field::Type),
    ("bits a weight", Field::Size),
    ("std", Field::Std),
    ("largest magnitude", Field::Largest),
    ("share of zeros", Field::Zeros),
    ("NaN and Inf", Field::NonFinite),
];

pub static LISTING: Listing = Listing {
    name: "Map",
    help: "the map of layers",
    scope: Scope::Model,
    keys: &[&KEYS],
    make: |workspace| Box::new(ModelMap::new(workspace.model().checkpoint.clone(), None)),
};

#[rustfmt::skip]
static KEYS: Section = Section { title: "Map", bindings: &[
    bind("v", Action::own(&Command::NextMeasure), "colour by", "colour by the next measure"),
    bind("Enter", Action::Enter, "open", "open the tensor"),
]};

#[derive(Clone, Copy)]
enum Command {
    NextMeasure,
}

impl Screen for ModelMap {
    fn sync(&mut self, workspace: &Workspace) {
        let model = workspace.model();
        if model.checkpoint.id != self.checkpoint.id {
            *self = Self { measure: self.measure, ..Self::new(model.checkpoint.clone(), None) };
        }
        if self.revision.replace(workspace.revision) != Some(workspace.revision) {
            self.refresh(model.survey().map(|survey| &**survey));
        }
    }

    fn keys(&self) -> Vec<&'static Section> {
        vec![&KEYS]
    }

    fn entered(&mut self, turn: &mut Turn) {
        if MEASURES[self.measure].1.is_measured() {
            turn.scan();
        }
    }

    fn act(&mut self, action: Action, turn: &mut Turn) {
        match (action.as_own(), self.view.current()) {
            (Some(Command::NextMeasure), _) => {
                self.measure = (self.measure + 1) % MEASURES.len();
                self.revision = None;
                self.entered(turn);
            }
            (None, Some((entry, ..))) if action == Action::Enter => turn.show_tensor(entry, None),
            (None, _) => self.view.apply(action, turn.extent),
        }
    }

    fn text_under_cursor(&self, _: &Workspace, _: Pane) -> Option<String> {
        Some(self.checkpoint.entries[self.view.current()?.0].name.to_string())
    }

    fn draw(&self, _: &Scene, canvas: &mut Canvas, area: Rect) {
        self.draw_map(canvas, area);
    }
}

pub struct ModelMap {
    revision: Option<u64>,
    checkpoint: Arc<Checkpoint>,
    pub view: MapView,
    measure: usize,
    by_role: Shares,
    by_type: Shares,
}

impl ModelMap {
    pub fn new(checkpoint: Arc<Checkpoint>, survey: Option<&Survey>) -> Self {
        let entries = &checkpoint.entries;
        let layers = LayerMap::of(entries.iter().map(|entry| &*entry.name));
        let members = layers
            .roles
            .iter()
            .flat_map(|role| role.cells.values().flatten().map(|&entry| (&*role.name, entries[entry].bytes)));
        let (by_role, by_type) = (bars::shares(members), bars::shares_by_type(entries.iter()));
        let mut map =
            Self { revision: None, view: MapView::new(layers), measure: 0, by_role, by_type, checkpoint };
        map.refresh(survey);
        map
    }

    pub fn refresh(&mut self, survey: Option<&Survey>) {
        let field = MEASURES[self.measure].1;
        self.view.fill(|index| {
            let (entry, found) =
                (&self.checkpoint.entries[index], survey.and_then(|survey| survey.get(index)));
            match (field, found) {
                _ if entry.fault.is_some() => Reading::Alarm,
                (Field::Type, _) => Reading::Kind(
                    self.by_type.iter().position(|kind| kind.0 == entry.type_name()).unwrap_or(0),
                ),
                (Field::Size, _) => Reading::Amount(entry.bits_per_weight()),
                (_, None) => Reading::Pending,
                (_, Some(found)) if found.moments.nan > 0 && field != Field::NonFinite => Reading::Alarm,
                (_, Some(found)) => Reading::Amount(field.measure(&found.moments).unwrap_or(0.0)),
            }
        });
    }

    fn draw_map(&self, canvas: &mut Canvas, area: Rect) {
        let (label, field) = MEASURES[self.measure];
        let mut area = canvas.pane(
            area,
            Pane::List,
            "Layers by role",
            &[(format!("v {label}"), Action::own(&Command::NextMeasure), true)],
        );
        let totals_height = (self.by_role.len().max(self.by_type.len()).min(9) + 2) as u16;
        let spare = area.height.saturating_sub(self.view.height() + 3).min(totals_height);
        let mut totals = area.cut_bottom(if spare >= 4 { spare } else { 0 });
        totals.cut_top(1);
        let by_role = totals.cut_left(totals.width / 2);
        bars::breakdown(
            canvas,
            Rect { width: by_role.width.saturating_sub(3), ..by_role },
            "bytes by role",
            &self.by_role,
            |_| theme::GREY,
        );
        bars::breakdown(canvas, totals, "bytes by type", &self.by_type, bars::category);

        let (status, legend) = (area.cut_bottom(1), area.cut_bottom(1));
        area.cut_bottom(1);
        let total = self.checkpoint.tensor_bytes();
        let has_room =
            self.by_type.iter().map(|kind| kind.0.len() + 15).sum::<usize>() <= legend.width.into();
        let kind = |(at, (name, bytes)): (usize, &(String, u64))| {
            let share = if has_room { format!(" {}   ", human::percent(*bytes, total)) } else { " ".into() };
            let share = Span::styled(share, theme::DIM);
            [Span::styled(format!(" {} ", kind_letter(at)), kind_style(at)), format!(" {name}").into(), share]
        };
        let line = if field == Field::Type {
            self.by_type.iter().enumerate().flat_map(kind).collect()
        } else {
            self.view.legend(canvas)
        };
        canvas.line(legend, line);
        if let Some((index, reading, count)) = self.view.current() {
            let entry = &self.checkpoint.entries[index];
            let mut line = vec![
                Span::styled(fitted(&entry.name, (status.width / 2).into()), theme::STRONG),
                format!("  {}  {}", entry.type_name(), human::shape(&entry.shape)).into(),
            ];
            if let Reading::Amount(amount) = reading {
                line.push(Span::styled(format!("  {label} {}", significant(amount, 4)), theme::ACCENT));
            }
            line.extend(
                (count > 1).then(|| Span::styled(format!("  (the highest of {count} here)"), theme::DIM)),
            );
            canvas.line(status, line);
        }
        self.view.draw(canvas, area);
    }
}
