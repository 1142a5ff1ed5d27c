//! The type that a plan gives each matrix, as a grid of roles by layers.

use foldhash::HashMap;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use crate::analysis::layers::LayerMap;
use crate::dtype::DType;
use crate::output::{Piece, Plan};
use crate::shape;
use crate::tui::drawing::theme;
use crate::tui::widgets::layer_map::kind_style;
use crate::tui::widgets::names::fitted;

/// The most roles that the map shows. A language model has fewer, and a longer map would not be an overview.
const MOST_ROLES: usize = 48;
const MOST_LAYERS: usize = 512;
const MOST_OUTSIDE: usize = 4;

pub struct MixMap {
    /// The types with their numbers of matrices, the commonest first. A type's index here selects its colour.
    types: Vec<(DType, usize)>,
    rows: Vec<MixRow>,
    /// The matrices that are in no layer, such as the embedding.
    outside: Vec<(String, DType)>,
}

struct MixRow {
    role: String,
    /// The widest type of this role in each layer, or `None` where the layer lacks the role.
    cells: Vec<Option<DType>>,
}

impl MixMap {
    pub fn of(plan: &Plan) -> Self {
        let matrices: Vec<&Piece> =
            plan.pieces.iter().filter(|piece| shape::squeezed(&piece.shape).len() > 1).collect();
        let dtype = |item: usize| {
            matrices[item].rounding().map_or(matrices[item].encoding(), |rounding| rounding.to).dtype
        };
        let mut counts = HashMap::<DType, usize>::default();
        for item in 0..matrices.len() {
            *counts.entry(dtype(item)).or_default() += 1;
        }
        let mut types: Vec<_> = counts.into_iter().collect();
        types.sort_by_key(|&(dtype, count)| (std::cmp::Reverse(count), dtype));

        let layers = LayerMap::of(matrices.iter().map(|piece| &*piece.name));
        let has_one_stack = layers.stacks.iter().filter(|stack| !stack.layers.is_empty()).count() == 1;
        let mut map = Self { types, rows: Vec::new(), outside: Vec::new() };
        for role in &layers.roles {
            let stack = &layers.stacks[role.stack];
            let cell = |layer: usize| widest(role.cells.get(&layer)?.iter().map(|&item| dtype(item)));
            if stack.layers.is_empty() {
                map.outside.extend(cell(0).map(|dtype| (role.name.clone(), dtype)));
            } else if map.rows.len() < MOST_ROLES {
                let name =
                    if has_one_stack { role.name.clone() } else { format!("{}.{}", stack.name, role.name) };
                map.rows.push(MixRow {
                    role: name,
                    cells: (0..stack.layers.len().min(MOST_LAYERS)).map(cell).collect(),
                });
            }
        }
        map.outside.truncate(MOST_OUTSIDE);
        map
    }

    pub fn lines(&self, width: usize) -> Vec<Line<'static>> {
        let label_width =
            self.rows.iter().map(|row| row.role.width()).max().unwrap_or(0).clamp(12, (width / 3).max(12))
                + 1;
        let label =
            |text: &str| Span::styled(format!("{:label_width$}", fitted(text, label_width - 1)), theme::DIM);
        let layers = self.rows.iter().map(|row| row.cells.len()).max().unwrap_or(0).max(1);
        let room = width.saturating_sub(label_width).max(1);
        let (layers_a_cell, cell_width) = (layers.div_ceil(room), (room / layers).clamp(1, 3));

        let mut legend = vec![label(&if self.rows.is_empty() {
            "matrices".into()
        } else {
            format!("layers 0-{}", layers - 1)
        })];
        for &(dtype, count) in &self.types {
            legend.push(Span::styled(format!(" {dtype} "), self.style(dtype)));
            legend.push(Span::styled(format!(" {count}  "), theme::DIM));
        }
        let mut lines = vec![Line::from(legend)];
        for row in &self.rows {
            let mut spans = vec![label(&row.role)];
            for cells in row.cells.chunks(layers_a_cell) {
                spans.push(match widest(cells.iter().flatten().copied()) {
                    Some(dtype) => Span::styled(format!("{:^cell_width$}", glyph(dtype)), self.style(dtype)),
                    None => " ".repeat(cell_width).into(),
                });
            }
            lines.push(spans.into());
        }
        for (name, dtype) in &self.outside {
            lines.push(vec![label(name), Span::styled(format!(" {dtype} "), self.style(*dtype))].into());
        }
        lines
    }

    fn style(&self, dtype: DType) -> Style {
        kind_style(self.types.iter().position(|&(known, _)| known == dtype).unwrap_or(0))
    }
}

fn widest(types: impl Iterator<Item = DType>) -> Option<DType> {
    types.max_by(|a, b| a.bits_per_weight().total_cmp(&b.bits_per_weight()))
}

/// Returns the first digit of a block type's name, or `F` for other types, so that the map reads without colour.
fn glyph(dtype: DType) -> char {
    dtype.name().chars().find(char::is_ascii_digit).filter(|_| dtype.is_block()).unwrap_or('F')
}
