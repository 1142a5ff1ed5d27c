//! The measured quality of each model of a series, as a table and as a plot against size.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::keys::SeriesAction;
use super::state::SeriesGrid;
use super::view::headings;
use crate::analysis::series::{Series, StepColumn};
use crate::display::human::{self, significant};
use crate::output::series::{QUALITY_ROWS, quality_note};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Motion, Pane};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{self, Table, fitted};

const COLUMNS: [table::Column; 7] = [
    table::Column::text("model", 14, 0),
    table::Column::number("size", 10, 1),
    table::Column::number("bits", 6, 4),
    table::Column::number("rel. error", 11, 5),
    table::Column::number(QUALITY_ROWS[0].0, 20, 1),
    table::Column::number(QUALITY_ROWS[1].0, 15, 2),
    table::Column::number(QUALITY_ROWS[2].0, 11, 3),
];
/// The table gains nothing from more columns of the terminal than this.
const WIDEST_TABLE: u16 = 110;
/// The floor of the plot's logarithmic scale. Below this KL divergence, llama-perplexity shows only its own noise.
const LEAST_KL: f64 = 1e-5;
/// The width of the labels of the plot's vertical axis.
const AXIS_WIDTH: u16 = 8;

impl SeriesGrid {
    pub fn measured_count(&self) -> usize {
        self.series.table().columns.iter().filter(|column| column.behaviour.is_some()).count()
    }

    /// Moves between models in the quality view. They are rows here and columns in the tensor view, so both arrows
    /// work.
    pub fn navigate_models(&mut self, action: Action) {
        let last = self.series.table().columns.len().saturating_sub(1);
        self.column = match action {
            Action::Move(Motion::Up | Motion::Left) => self.column.saturating_sub(1),
            Action::Move(Motion::Down | Motion::Right) => last.min(self.column + 1),
            Action::Pick(model) => last.min(model as usize),
            _ => self.column,
        };
    }

    pub fn draw_quality(&self, canvas: &mut Canvas, area: Rect) {
        let all = self.series.table();
        let reference = self.series.inputs.reference.as_ref().map_or("", |reference| &reference.title);
        let tab = ("P Tensors".into(), Action::own(&SeriesAction::ToggleQuality), false);
        let mut area = canvas.pane(area, Pane::List, &format!("Quality against {reference}"), &[tab]);
        let models = &all.columns;
        let rows = (models.len() as u16).saturating_add(1).min(area.height / 2);
        let mut cursor = Cursor::default();
        cursor.at = self.column;
        let place = Rect { width: area.width.min(WIDEST_TABLE), ..area.cut_top(rows) };
        Table { columns: &COLUMNS, len: models.len(), cursor: Some(cursor), sorted: None }.draw(
            canvas,
            place,
            |row, column, width| cell(&self.series, &models[row], column, width),
        );
        area = match models.get(self.column).and_then(|model| model.behaviour.as_ref()) {
            Some(Err(cause)) => canvas.paragraph(area, cause, theme::WARNING),
            _ => canvas.paragraph(area, &quality_note(&all), theme::DIM),
        };
        area.cut_top(1);
        draw_plot(canvas, Rect { width: area.width.min(WIDEST_TABLE), ..area }, models, self.column);
    }
}

fn cell(series: &Series, model: &StepColumn, column: usize, width: usize) -> Line<'static> {
    match (column, &model.behaviour) {
        (0, _) => fitted(&model.step.name, width).into(),
        (1, _) => human::bytes(model.file_bytes).into(),
        (2, _) => model.bits_per_weight().map(|bits| format!("{bits:.2}")).unwrap_or_default().into(),
        (3, _) => model.overall_change().map(|error| significant(error, 3)).unwrap_or_default().into(),
        (_, Some(Ok(measured))) => Line::styled(QUALITY_ROWS[column - 4].1(measured), theme::STRONG),
        (4, Some(Err(_))) => Line::styled("failed", theme::WARNING),
        (4, None) if series.is_reference(&model.step.address) => Line::styled("reference", theme::DIM),
        (4, None) => Line::styled("…", theme::DIM),
        _ => Line::default(),
    }
}

/// A model on the plot.
struct Point {
    model: usize,
    bytes: f64,
    /// The logarithm of its divergence, to base 10.
    height: f64,
}

/// Draws KL divergence against size. A model is grey if another is both smaller and closer to the reference.
fn draw_plot(canvas: &mut Canvas, mut area: Rect, models: &[StepColumn], current: usize) {
    let point = |(model, own): (usize, &StepColumn)| {
        Some(Point { model, bytes: own.file_bytes as f64, height: own.measured()?.kl.max(LEAST_KL).log10() })
    };
    let mut points: Vec<Point> = models.iter().enumerate().filter_map(point).collect();
    if area.height < 6 || area.width < 4 * AXIS_WIDTH || points.is_empty() {
        return;
    }
    let range = |of: fn(&Point) -> f64| {
        points.iter().map(of).fold((f64::MAX, f64::MIN), |(low, high), at| (low.min(at), high.max(at)))
    };
    let ((smallest, largest), (low, high)) = (range(|point| point.bytes), range(|point| point.height));
    let (low, high) = (low.floor(), high.floor() + 1.0);

    canvas
        .line(area.cut_top(1), Span::styled("KL divergence against size; lower left is better", theme::DIM));
    let (sizes, base) = (area.cut_bottom(1), area.cut_bottom(1));
    let axis = area.cut_left(AXIS_WIDTH);
    let y_of =
        |height: f64| area.y + ((high - height) / (high - low) * f64::from(area.height - 1)).round() as u16;
    // The last point leaves room for a label on either side.
    let x_of = |bytes: f64| {
        let share = if largest > smallest { (bytes - smallest) / (largest - smallest) } else { 0.5 };
        area.x + 5 + (share * f64::from(area.width - 12)).round() as u16
    };
    axis.rows().for_each(|row| canvas.put(axis.right() - 1, row.y, '│', theme::FRAME));
    canvas.line(
        base,
        Span::styled(
            format!("{:>1$}{2}", '└', AXIS_WIDTH.into(), "─".repeat(area.width.into())),
            theme::FRAME,
        ),
    );
    for power in low as i32..=high as i32 {
        let row = Rect { y: y_of(power.into()), height: 1, ..axis };
        let label = format!("{:.1$}", 10f64.powi(power), (-power).max(0) as usize);
        canvas.line(
            row,
            Line::from(vec![Span::styled(label, theme::DIM), Span::styled("┤", theme::FRAME)])
                .right_aligned(),
        );
    }

    // The current model comes first, so that its labels find room.
    points.sort_by_key(|point| point.model != current);
    let names = headings(models);
    let mut taken: Vec<Rect> =
        points.iter().map(|point| Rect::new(x_of(point.bytes), y_of(point.height), 1, 1)).collect();
    for point in &points {
        let (x, y) = (x_of(point.bytes), y_of(point.height));
        let is_beaten = points.iter().any(|other| other.bytes <= point.bytes && other.height < point.height);
        let style = match (point.model == current, is_beaten) {
            (true, _) => theme::KEY,
            (false, true) => theme::DIM,
            (false, false) => theme::GOOD,
        };
        canvas.put(x, y, if is_beaten { '○' } else { '●' }, style);
        let (name, size) = (human::truncate(&names[point.model], 24), human::bytes(point.bytes as u64));
        let width = name.width() as u16;
        let beside = [x + 2, x.saturating_sub(width + 1)].map(|x| Rect::new(x, y, width, 1));
        draw_label(canvas, &beside, area, &mut taken, Span::styled(name, style));
        let below = Rect::new(x.saturating_sub(size.len() as u16 / 2), sizes.y, size.len() as u16 + 1, 1);
        canvas.put(x, base.y, '┬', theme::FRAME);
        draw_label(canvas, &[below], sizes, &mut taken, Span::styled(size, theme::DIM));
    }
}

/// Draws `label` at the first of `places` that lies inside `room` and is not `taken`, if there is one.
fn draw_label(canvas: &mut Canvas, places: &[Rect], room: Rect, taken: &mut Vec<Rect>, label: Span) {
    let is_free =
        |place: &&Rect| room.union(**place) == room && !taken.iter().any(|other| other.intersects(**place));
    if let Some(&place) = places.iter().find(is_free) {
        canvas.line(place, label);
        taken.push(place);
    }
}
