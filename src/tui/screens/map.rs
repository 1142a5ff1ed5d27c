//! The whole model at a glance: layers by role, and where the bytes go.

use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::tensors::columns::TensorField;
use crate::analysis::layers::LayerMap;
use crate::analysis::survey::Survey;
use crate::checkpoint::Checkpoint;
use crate::human::{self, significant};
use crate::tui::action::{Action, Pane, ScreenCommand};
use crate::tui::canvas::{Canvas, Cut};
use crate::tui::keymap::{Section, bind};
use crate::tui::screen::{Listing, Scene, Scope, Screen, Turn};
use crate::tui::theme;
use crate::tui::widgets::bars::{self, Shares};
use crate::tui::widgets::layer_map::{MapView, Shown, kind_style};
use crate::tui::widgets::names;
use crate::tui::workspace::Workspace;

pub static LISTING: Listing = Listing {
    name: "Map",
    help: "the map of layers",
    scope: Scope::Model,
    keys: &[&KEYS],
    make: |workspace| Box::new(MapScreen::new(workspace.model().checkpoint.clone())),
};

#[rustfmt::skip]
static KEYS: Section = Section { title: "Map", bindings: &[
    bind("v", Action::own(&Command::NextMeasure), "colour by", "colour by type, bits, spread, largest value, zeros or NaN"),
    bind("Enter", Action::Enter, "open", "open the tensor"),
]};

#[derive(Clone, Copy)]
enum Command {
    NextMeasure,
}

impl ScreenCommand for Command {}

const MEASURES: [(&str, TensorField); 6] = [
    ("dtype", TensorField::Type),
    ("bits a weight", TensorField::Size),
    ("std", TensorField::Std),
    ("largest magnitude", TensorField::Largest),
    ("share of zeros", TensorField::Zeros),
    ("NaN and Inf", TensorField::NonFinite),
];

/// The legend, the tensor under the cursor, and a blank row above them.
const CAPTION_ROWS: u16 = 3;
const LEAST_TOTALS_ROWS: u16 = 4;

struct MapScreen {
    checkpoint: Arc<Checkpoint>,
    view: MapView,
    measure: usize,
    by_role: Shares,
    by_type: Shares,
    /// Of the workspace, when the cells were last filled.
    revision: Option<u64>,
}

impl Screen for MapScreen {
    fn sync(&mut self, workspace: &Workspace) {
        let model = workspace.model();
        if model.checkpoint.id != self.checkpoint.id {
            *self = Self { measure: self.measure, ..Self::new(model.checkpoint.clone()) };
            if let Some(entry) = model.wanted {
                self.view.go_to(entry);
            }
        }
        if self.revision != Some(workspace.revision) {
            self.revision = Some(workspace.revision);
            self.fill(model.survey().map(|survey| &**survey));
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
            (None, _) => {
                self.view.apply(action, turn.extent);
                if let Some((entry, ..)) = self.view.current() {
                    turn.workspace.model_mut().wanted = Some(entry);
                }
            }
        }
    }

    fn text_under_cursor(&self, _: &Workspace, _: Pane) -> Option<String> {
        Some(self.checkpoint.entries[self.view.current()?.0].name.to_string())
    }

    fn draw(&self, _: &Scene, canvas: &mut Canvas, area: Rect) {
        let tab = (format!("v {}", MEASURES[self.measure].0), Action::own(&Command::NextMeasure), true);
        let mut area = canvas.pane(area, Pane::List, "Layers by role", &[tab]);
        let room = Rect { height: area.height.saturating_sub(CAPTION_ROWS), ..area };
        self.view.draw(canvas, room);
        area.cut_top(self.view.rows_needed(room) + 1);
        let legend = if MEASURES[self.measure].1 == TensorField::Type {
            self.legend_of_types(area.width)
        } else {
            self.view.legend(canvas)
        };
        canvas.line(area.cut_top(1), legend);
        self.draw_current(canvas, area.cut_top(1));
        if area.height >= LEAST_TOTALS_ROWS {
            area.cut_top(1);
            self.draw_totals(canvas, area);
        }
    }
}

impl MapScreen {
    fn new(checkpoint: Arc<Checkpoint>) -> Self {
        let entries = &checkpoint.entries;
        let layers = LayerMap::of(entries.iter().map(|entry| &*entry.name));
        let members = layers
            .roles
            .iter()
            .flat_map(|role| role.cells.values().flatten().map(|&entry| (&*role.name, entries[entry].bytes)));
        let by_role = bars::shares(members);
        let by_type = bars::shares_by_type(entries.iter());
        let mut view = MapView::new(layers);
        view.kinds = by_type.iter().map(|(name, _)| name.clone()).collect();
        Self { checkpoint, view, measure: 0, by_role, by_type, revision: None }
    }

    fn fill(&mut self, survey: Option<&Survey>) {
        let field = MEASURES[self.measure].1;
        self.view.fill(|index| {
            let entry = &self.checkpoint.entries[index];
            if entry.fault.is_some() {
                return Shown::Alarm;
            }
            match (field, survey.and_then(|survey| survey.get(index))) {
                (TensorField::Type, _) => {
                    Shown::Kind(self.by_type.iter().position(|kind| kind.0 == entry.type_name()).unwrap_or(0))
                }
                (TensorField::Size, _) => Shown::Amount(entry.bits_per_weight()),
                (_, None) => Shown::Pending,
                (_, Some(found)) if found.moments.nan > 0 && field != TensorField::NonFinite => Shown::Alarm,
                (_, Some(found)) => Shown::Amount(field.measure(&found.moments).unwrap_or(0.0)),
            }
        });
    }

    fn legend_of_types(&self, width: u16) -> Vec<Span<'static>> {
        let total = self.checkpoint.tensor_bytes();
        let has_room = self.by_type.iter().map(|(name, _)| name.len() + 13).sum::<usize>() <= width.into();
        let mut legend = Vec::new();
        for (kind, (name, bytes)) in self.by_type.iter().enumerate() {
            legend.push(Span::styled(format!(" {name} "), kind_style(kind)));
            let share = if has_room { format!(" {}   ", human::percent(*bytes, total)) } else { " ".into() };
            legend.push(Span::styled(share, theme::DIM));
        }
        legend
    }

    fn draw_current(&self, canvas: &mut Canvas, row: Rect) {
        let Some((index, reading, count)) = self.view.current() else { return };
        let entry = &self.checkpoint.entries[index];
        let mut line = vec![
            Span::styled(names::fitted(&entry.name, usize::from(row.width) * 3 / 5), theme::STRONG),
            format!("  {}  {}", entry.type_name(), human::shape(&entry.shape)).into(),
        ];
        if let Shown::Amount(amount) = reading {
            line.push(Span::styled(
                format!("  {} {}", MEASURES[self.measure].0, significant(amount, 4)),
                theme::ACCENT,
            ));
        }
        if count > 1 {
            line.push(Span::styled(format!("  (the highest of {count} here)"), theme::DIM));
        }
        canvas.line(row, line);
    }

    fn draw_totals(&self, canvas: &mut Canvas, mut area: Rect) {
        let mut left = area.cut_left(area.width / 2);
        left.cut_right(3);
        bars::breakdown(canvas, left, "bytes by role", &self.by_role, |_| theme::GREY);
        bars::breakdown(canvas, area, "bytes by type", &self.by_type, bars::category);
    }
}
