//! How the names would pair, shown while the rules are typed. It reads no values.

use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::{CompareArguments, Models, is_url};
use crate::analysis::compare::{Comparison, Pair, PairedBy};
use crate::compute::control::Control;
use crate::display::human;
use crate::engine::Query;
use crate::error::Result;
use crate::tui::dialogs::command;
use crate::tui::dialogs::form::Marks;
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::names::fitted;

/// The most rows of each kind that are kept.
const ROWS: usize = 200;
/// How many pairs with different names are listed above the unpaired tensors. Few, so that those stay in view.
const RENAMED_FIRST: usize = 2;

pub(super) struct Preview {
    pub models: Arc<Models>,
    pub marks: Marks,
    pub arguments: Vec<String>,
}

pub(super) struct PairingPreview {
    summary: String,
    /// Each row holds a name in A, a name in B, and whether the two are paired.
    rows: Vec<([String; 2], bool)>,
}

impl Hash for Preview {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.models.own, &self.marks, &self.arguments).hash(state);
    }
}

impl Query for Preview {
    type Answer = PairingPreview;
    const IS_KEPT: bool = false;

    fn answer(&self, _: &Control) -> Result<PairingPreview> {
        let CompareArguments { other, lora, comparing } =
            command::parse(&self.marks.spelled_out(&self.arguments))?;
        let only = |summary: &str| Ok(PairingPreview { summary: summary.into(), rows: Vec::new() });
        // A path that is half typed is no error, and a URL that is half typed must not be fetched.
        for address in other.iter().chain(&lora).filter(|address| self.models.already_open(address).is_none())
        {
            if is_url(address) {
                return only("It is opened on Enter, and you are asked before much is downloaded.");
            } else if !Path::new(address).exists() {
                return only("Tab completes the path.");
            }
        }
        let Some(other) = other else {
            return only("Tab completes the path, or steps through the open and neighbouring models.");
        };
        let comparison =
            Comparison::new(self.models.sides(&other, lora.as_deref())?, &comparing.unweighted())?;
        Ok(PairingPreview::of(&comparison))
    }
}

impl PairingPreview {
    fn of(comparison: &Comparison) -> Self {
        let name = |pair: &Pair, side: usize| {
            pair.sides[side].as_ref().map(|side| side.name.clone()).unwrap_or_default()
        };
        let alone = [0, 1].map(|side| {
            let is_left = |pair: &&Pair| pair.sides[1 - side].is_none() && pair.expected.is_none();
            comparison.pairs.iter().filter(is_left).collect::<Vec<_>>()
        });
        let left_over = (0..alone[0].len().max(alone[1].len()).min(ROWS)).map(|at| {
            ([0, 1].map(|side| alone[side].get(at).map(|pair| name(pair, side)).unwrap_or_default()), false)
        });
        let mut made: Vec<&Pair> =
            comparison.pairs.iter().filter(|pair| pair.other_name().is_some()).collect();
        made.sort_by_key(|pair| pair.paired_by);
        let mut made = made.into_iter().take(ROWS).map(|pair| ([0, 1].map(|side| name(pair, side)), true));

        let mut rows: Vec<_> = made.by_ref().take(RENAMED_FIRST).collect();
        if alone.iter().any(|side| !side.is_empty()) {
            rows.push((["only in A:".into(), "only in B:".into()], false));
        }
        rows.extend(left_over);
        rows.extend(made);
        Self { summary: summary(comparison, alone.map(|side| side.len())), rows }
    }
}

fn summary(comparison: &Comparison, alone: [usize; 2]) -> String {
    if comparison.shows_adapter {
        return "The model is compared with itself under the adapter.".into();
    }
    let mut ways: Vec<PairedBy> = comparison.pairs.iter().filter_map(|pair| pair.paired_by).collect();
    ways.sort_unstable();
    let counts = ways
        .chunk_by(PartialEq::eq)
        .map(|way| format!("{} {}", human::grouped(way.len() as u64), way[0].phrase()));
    let mut text = if ways.is_empty() {
        "No names pair.".into()
    } else {
        format!("Paired: {}.", human::joined(counts, ", "))
    };
    if alone != [0, 0] {
        let [a, b] = alone.map(|count| human::grouped(count as u64));
        let fate = if comparison.can_search() { ", to be paired by their values" } else { "" };
        text += &format!(" Left: {a} in A and {b} in B{fate}.");
    }
    text
}

impl Preview {
    pub fn draw(self, canvas: &mut Canvas, area: Rect, scroll: Cursor) {
        let Some(pairing) = canvas.answer(area, self) else { return };
        let mut area = canvas.paragraph(area, &pairing.summary, theme::PLAIN);
        canvas.report(PaneSize { rows: area.height.into(), len: pairing.rows.len(), ..PaneSize::default() });
        let first = scroll.at.min(pairing.rows.len().saturating_sub(area.height.into()));
        let width = area.width.saturating_sub(3) / 2;
        for ([a, b], is_pair) in pairing.rows.iter().skip(first).take(area.height.into()) {
            let mut row = area.cut_top(1);
            let between =
                if *is_pair { Span::styled(" = ", theme::GOOD) } else { Span::styled(" │ ", theme::FRAME) };
            canvas.line(row.cut_left(width), Span::styled(fitted(a, width.into()), theme::ACCENT));
            canvas.line(row.cut_left(3), between);
            canvas.line(row, Span::styled(fitted(b, width.into()), theme::SECOND));
        }
    }
}
