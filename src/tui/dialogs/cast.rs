//! The cast dialog, which shows the cost before anything is written.

use std::path::Path;
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::command;
use super::form::{Field, Form, Kind, Purpose};
use crate::analysis::rounding::Loss;
use crate::checkpoint::Checkpoint;
use crate::codec;
use crate::control::Control;
use crate::dtype::DType;
use crate::engine::Query;
use crate::error::Result;
use crate::format::Format;
use crate::human::{self, significant};
use crate::output::FileNames;
use crate::output::cast::{Cast, CastOptions, natural_format};
use crate::tui::action::Pane;
use crate::tui::canvas::{Canvas, Cut};
use crate::tui::effect::{Errand, Job, Outcome};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table, fitted};
use crate::tui::workspace::Workspace;

const TYPE: usize = 0;
const PATH: usize = 1;

/// Offered first, in this order.
const USUAL: [DType; 10] = {
    use DType::*;
    [F16, BF16, F32, Q8_0, Q6_K, Q5_K, Q4_K, Q4_0, F8_E4M3, F8_E5M2]
};

const COLUMNS: [Column; 6] = [
    Column::text("worst first", 24, 0),
    Column::text("to", 8, 4),
    Column::number("rel. error", 10, 1),
    Column::number("max error", 9, 5),
    Column::number("overflow", 8, 2),
    Column::number("underflow", 9, 3),
];

struct Casting(Arc<Checkpoint>);

/// For the marked tensors of the current model, or else for all of it.
pub fn form(workspace: &Workspace) -> Form {
    let (checkpoint, marked) = (&workspace.model().checkpoint, &workspace.model().marked());
    let mut others: Vec<DType> = DType::ALL
        .iter()
        .copied()
        .filter(|&dtype| codec::can_encode(dtype) && !USUAL.contains(&dtype))
        .collect();
    others.sort_by_key(|&dtype| (dtype.is_integral(), !dtype.is_block(), std::cmp::Reverse(dtype)));
    let types: Vec<_> = USUAL.iter().chain(&others).map(|dtype| (dtype.name(), dtype.name())).collect();
    let largest = checkpoint.entries.iter().max_by_key(|entry| entry.bytes).and_then(|entry| entry.dtype());
    let fields = vec![
        Field::choice("Type", "--to", &types, if largest == Some(DType::F16) { "BF16" } else { "F16" }),
        Field::new("Save as", "-o", Kind::Path(Vec::new()), "", "a .safetensors or .gguf file"),
        Field::new(
            "Tensors",
            "-t",
            Kind::Words,
            &command::patterns(checkpoint, marked),
            "all; or names and globs, and the rest is copied",
        ),
        Field::new("Except", "--to", Kind::Words, "", "none; or other types, such as *.ffn_down.*=Q6_K"),
        Field::choice(
            "Overflow",
            "--overflow",
            &[("stop", ""), ("saturate", "saturate"), ("infinity", "inf")],
            "",
        ),
        Field::new("Scale", "--scale", Kind::Text, "", "1"),
        Field::choice(
            "Store in",
            "",
            &[("the new type", ""), ("their own type, rounded", "--keep-type")],
            "",
        ),
    ];
    Form::new(format!("Cast {}", checkpoint.title), Casting(checkpoint.clone()), fields, 18)
}

impl Purpose for Casting {
    fn command(&self) -> Option<Vec<String>> {
        Some(command::start("cast", &self.0))
    }

    fn adjust(&self, fields: &mut [Field], _: usize) {
        if let (Some(dtype), false) = (DType::named(fields[TYPE].value()), fields[PATH].is_edited) {
            let is_gguf = natural_format(&self.0, [dtype].into_iter()) == Format::Gguf;
            let title = &self.0.title;
            let stem =
                Format::of_model_name(title).and(title.rsplit_once('.')).map_or(&**title, |(stem, _)| stem);
            let stem = FileNames::default().stem_for(stem);
            fields[PATH].set(&format!(
                "{stem}.{}.{}",
                dtype.name().to_lowercase(),
                if is_gguf { "gguf" } else { "safetensors" }
            ));
        }
    }

    fn preview(&self, canvas: &mut Canvas, mut area: Rect, mut arguments: Vec<String>, scroll: Cursor) {
        // Only the extension changes the cost, so typing a name does not start the scan again.
        if let Some(path) =
            arguments.iter().position(|word| word == "-o").and_then(|flag| arguments.get_mut(flag + 1))
        {
            *path = format!("*.{}", Path::new(path).extension().unwrap_or_default().display());
        }
        let request = Request(self.0.clone(), arguments);
        let Some(plan) = canvas.answer(area, Planning(request.clone())) else { return };
        let sizes = format!("{} → {}", human::bytes(self.0.file_bytes()), human::bytes(plan.bytes));
        let mut headline = area.cut_top(1);
        canvas.line(headline.cut_left(sizes.len() as u16 + 1), Span::styled(sizes, theme::STRONG));
        plan.conversions
            .iter()
            .take(4)
            .for_each(|line| canvas.line(area.cut_top(1), Line::styled(&**line, theme::DIM)));
        plan.notes.iter().for_each(|note| area = canvas.paragraph(area, note, theme::WARNING));
        if self.0.is_remote() {
            return canvas
                .line(headline, Line::styled("the error is measured as the model downloads", theme::DIM));
        }
        let Some(cost) = canvas.answer(headline, Measuring(request)) else { return };
        canvas.line(headline, cost.total.to_string());
        if let Some(refusal) = &cost.refusal {
            area =
                canvas.paragraph(area, &human::shorten(refusal, usize::from(area.width) * 3 / 2), theme::BAD);
        }
        area.cut_top((area.height > 8).into());
        let rows = &cost.rows[scroll.at.min(cost.rows.len())..];
        Table { columns: &COLUMNS, len: rows.len(), cursor: None, sorted: None }.draw(
            canvas,
            area,
            |row, column, width| {
                let (name, dtype, loss) = &rows[row];
                let count = |count: u64, style| {
                    Line::styled(human::magnitude(count), if count > 0 { style } else { theme::DIM })
                };
                match column {
                    0 => fitted(name, width).into(),
                    1 => Line::styled(dtype.name(), theme::ACCENT),
                    2 => significant(loss.error.rel_l2(), 3).into(),
                    3 => significant(loss.error.max_abs, 3).into(),
                    4 => count(loss.misfits.overflow, theme::BAD),
                    _ => count(loss.underflow, theme::WARNING),
                }
            },
        );
        canvas.drawn.extents[Pane::Dialog as usize].len = cost.rows.len();
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<Errand> {
        let options: CastOptions = command::parse(arguments)?;
        let cast = Cast::plan(self.0.clone(), &options)?;
        cast.destination()?;
        let path = options.output.unwrap_or_default().display().to_string();
        let download = if self.0.is_remote() { cast.file.input_bytes() } else { 0 };
        let job = Job::queued(format!("cast → {path}"), move |control| {
            let total = Loss::total(&cast.run(control)?);
            Ok(Outcome::Said(
                format!("Wrote {path}: {}, {total}", human::bytes(cast.file.bytes)),
                cast.file.notes,
            ))
        });
        Ok(Errand::writing(job, download))
    }
}

#[derive(Clone, Hash)]
struct Request(Arc<Checkpoint>, Vec<String>);

impl Request {
    fn plan(&self) -> Result<Cast> {
        Cast::plan(self.0.clone(), &command::parse(&[&self.1[..], &["--dry-run".into()]].concat())?)
    }
}

#[derive(Hash)]
struct Planning(Request);

struct Plan {
    bytes: u64,
    conversions: Vec<String>,
    notes: Vec<String>,
}

impl Query for Planning {
    type Answer = Plan;

    fn answer(&self, _: &Control) -> Result<Plan> {
        let file = self.0.plan()?.file;
        Ok(Plan { bytes: file.bytes, conversions: file.conversions(), notes: file.notes })
    }
}

#[derive(Hash)]
struct Measuring(Request);

struct Cost {
    total: Loss,
    refusal: Option<String>,
    rows: Vec<(String, DType, Loss)>,
}

impl Query for Measuring {
    type Answer = Cost;

    fn answer(&self, control: &Control) -> Result<Cost> {
        let cast = self.0.plan()?;
        let losses = cast.measure(control)?;
        let changed = cast.file.pieces.iter().zip(&losses).filter(|(_, loss)| loss.error.differing > 0);
        let mut rows: Vec<_> =
            changed.map(|(piece, &loss)| (piece.name.to_string(), piece.to(), loss)).collect();
        rows.sort_by(|a, b| a.2.worst_first(&b.2));
        Ok(Cost { refusal: cast.file.refusal(&losses), total: Loss::total(&losses), rows })
    }
}
