//! The whole model at a glance: layers by role, and where the bytes go.

use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Span;

use crate::analysis::layers::LayerMap;
use crate::analysis::survey::Survey;
use crate::anatomy;
use crate::checkpoint::Checkpoint;
use crate::description::Description;
use crate::display::human::{self, significant};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::Action;
use crate::tui::screens::screen::UpdateContext;
use crate::tui::screens::tensors::columns::TensorField;
use crate::tui::widgets::bars::{self, Shares};
use crate::tui::widgets::layer_map::{CellValue, MapView, kind_style};
use crate::tui::widgets::names;
use crate::tui::workspace::Workspace;
use crate::tui::workspace::model::OpenModel;

/// The legend, the tensor under the cursor, and a blank row above them.
const CAPTION_ROWS: u16 = 3;
const LEAST_TOTALS_ROWS: u16 = 4;
/// Up to this size, the map opens on a measure that scans the model. A larger one is scanned only on request.
const MOST_BYTES_UNASKED: u64 = 32 << 30;

#[derive(Clone, Copy, PartialEq)]
enum RoleMeasure {
    Type,
    Bits,
    Statistic(TensorField, &'static str),
    Size,
}

const SPREAD: RoleMeasure = RoleMeasure::Statistic(TensorField::Std, "std");
const MEASURES: [RoleMeasure; 7] = [
    RoleMeasure::Type,
    RoleMeasure::Bits,
    RoleMeasure::Size,
    SPREAD,
    RoleMeasure::Statistic(TensorField::Largest, "largest magnitude"),
    RoleMeasure::Statistic(TensorField::Zeros, "share of zeros"),
    RoleMeasure::Statistic(TensorField::NonFinite, "NaN and Inf"),
];

pub struct RoleMap {
    checkpoint: Arc<Checkpoint>,
    view: MapView,
    measure: RoleMeasure,
    /// Whether the user has chosen the measure, which then stays for other models.
    is_measure_chosen: bool,
    by_role: Shares,
    by_type: Shares,
    /// For each entry, the bytes of all that share its cell.
    cell_bytes: Vec<u64>,
    /// The workspace's revision when the cells were last filled.
    revision: Option<u64>,
}

/// Returns the layers of a model by role, in the order of execution. Buffers such as running means would crowd out the
/// weights, so they are left out.
pub fn layers_of(checkpoint: &Checkpoint) -> LayerMap {
    let ranks = anatomy::ranks(checkpoint);
    let mut layers =
        LayerMap::of(checkpoint.entries.iter().map(|entry| &*entry.name)).in_order(|entry| ranks[entry]);
    let facts = &Description::of(checkpoint).tensors;
    if facts.iter().any(|facts| !facts.is_no_parameter) {
        layers.roles.retain(|role| role.cells.values().flatten().any(|&entry| !facts[entry].is_no_parameter));
    }
    layers
}

/// Returns the measure that a map opens with. Types say nothing where nearly all matrices of the layers have the same.
fn first_measure(checkpoint: &Checkpoint, layers: &LayerMap) -> RoleMeasure {
    /// The map opens on types if the second type has at least 1/50 as many bytes as the first.
    const LEAST_SHARE: u64 = 50;
    let in_layers = layers.roles.iter().filter(|role| !layers.stacks[role.stack].layers.is_empty());
    let entries =
        in_layers.flat_map(|role| role.cells.values().flatten()).map(|&entry| &checkpoint.entries[entry]);
    let by_type = bars::shares_by_type(entries.filter(|entry| entry.shape.len() > 1));
    if matches!(by_type[..], [(_, first), (_, second), ..] if second >= first / LEAST_SHARE) {
        RoleMeasure::Type
    } else if checkpoint.is_remote() || checkpoint.tensor_bytes() > MOST_BYTES_UNASKED {
        RoleMeasure::Size
    } else {
        SPREAD
    }
}

impl RoleMap {
    pub fn new(model: &OpenModel) -> Self {
        let checkpoint = model.checkpoint.clone();
        let entries = &checkpoint.entries;
        let layers = layers_of(&checkpoint);
        let members = layers
            .roles
            .iter()
            .flat_map(|role| role.cells.values().flatten().map(|&entry| (&*role.name, entries[entry].bytes)));
        let by_role = bars::shares(members);
        let by_type = bars::shares_by_type(entries.iter());
        let mut cell_bytes = vec![0; entries.len()];
        for cell in layers.roles.iter().flat_map(|role| role.cells.values()) {
            let bytes = cell.iter().map(|&entry| entries[entry].bytes).fold(0, u64::saturating_add);
            cell.iter().for_each(|&entry| cell_bytes[entry] = bytes);
        }
        let measure = first_measure(&checkpoint, &layers);
        let mut view = MapView::new(layers);
        view.kinds = by_type.iter().map(|(name, _)| name.clone()).collect();
        Self {
            checkpoint,
            view,
            measure,
            is_measure_chosen: false,
            by_role,
            by_type,
            cell_bytes,
            revision: None,
        }
    }

    /// Returns the map for another model, keeping a chosen measure, with the cursor on the model's wanted tensor.
    pub fn for_other(self, model: &OpenModel) -> Self {
        let mut map = Self::new(model);
        if self.is_measure_chosen {
            (map.measure, map.is_measure_chosen) = (self.measure, true);
        }
        if let Some(entry) = model.wanted {
            map.view.go_to(entry);
        }
        map
    }

    pub fn sync(&mut self, workspace: &Workspace) {
        if self.revision.replace(workspace.revision) != Some(workspace.revision) {
            self.fill(workspace.model().survey().map(|survey| &**survey));
        }
    }

    pub fn measure_name(&self) -> &'static str {
        match self.measure {
            RoleMeasure::Type => "type",
            RoleMeasure::Bits => "bits a weight",
            RoleMeasure::Size => "bytes",
            RoleMeasure::Statistic(_, name) => name,
        }
    }

    pub fn needs_values(&self) -> bool {
        matches!(self.measure, RoleMeasure::Statistic(..))
    }

    pub fn next_measure(&mut self) {
        self.measure = crate::tui::events::action::cycled(&MEASURES, self.measure, 1);
        self.is_measure_chosen = true;
        self.revision = None;
    }

    pub fn current(&self) -> Option<usize> {
        Some(self.view.current()?.0)
    }

    pub fn navigate(&mut self, action: Action, context: &mut UpdateContext) {
        self.view.apply(action, context.pane_size);
        match self.current() {
            Some(entry) if action == Action::Enter => context.show_tensor(entry, None),
            Some(entry) => context.workspace.model_mut().wanted = Some(entry),
            None => {}
        }
    }

    fn fill(&mut self, survey: Option<&Survey>) {
        self.view.fill(|index| {
            let entry = &self.checkpoint.entries[index];
            if entry.fault.is_some() {
                return CellValue::Alarm;
            }
            match (self.measure, survey.and_then(|survey| survey.get(index))) {
                (RoleMeasure::Type, _) => CellValue::Kind(
                    self.by_type.iter().position(|kind| kind.0 == entry.type_name()).unwrap_or(0),
                ),
                (RoleMeasure::Bits, _) => CellValue::Amount(entry.bits_per_weight()),
                (RoleMeasure::Size, _) => CellValue::Amount(self.cell_bytes[index] as f64),
                (RoleMeasure::Statistic(..), None) => CellValue::Pending,
                (RoleMeasure::Statistic(field, _), Some(found)) => {
                    let is_flagged = found.moments.nan > 0 && field != TensorField::NonFinite;
                    if is_flagged {
                        CellValue::Alarm
                    } else {
                        CellValue::Amount(field.measure(&found.moments).unwrap_or(0.0))
                    }
                }
            }
        });
    }

    fn amount_text(&self, amount: f64, digits: usize) -> String {
        if self.measure == RoleMeasure::Size {
            human::bytes(amount as u64)
        } else {
            significant(amount, digits)
        }
    }

    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect) {
        // The totals keep their rows however many roles there are, since the map can scroll.
        let totals_rows = if area.height >= 28 { area.height / 5 + 1 } else { 0 };
        let room = Rect { height: area.height.saturating_sub(CAPTION_ROWS + totals_rows), ..area };
        self.view.draw(canvas, room);
        area.cut_top(self.view.rows_needed(room) + 1);
        let legend = match self.measure {
            RoleMeasure::Type => self.legend_of_types(area.width),
            _ => self.view.legend(canvas, |amount| self.amount_text(amount, 3)),
        };
        canvas.line(area.cut_top(1), legend);
        self.draw_current(canvas, area.cut_top(1));
        if area.height >= LEAST_TOTALS_ROWS {
            area.cut_top(1);
            self.draw_totals(canvas, area);
        }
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
        if let CellValue::Amount(amount) = reading {
            line.push(Span::styled(
                format!("  {} {}", self.measure_name(), self.amount_text(amount, 4)),
                theme::ACCENT,
            ));
        }
        if count > 1 {
            let which = if self.measure == RoleMeasure::Size { "all" } else { "the highest of" };
            line.push(Span::styled(format!("  ({which} {count} here)"), theme::DIM));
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
