//! The columns of the table of pairs: what each shows, and how it sorts.

use ratatui::text::{Line, Span};

use crate::analysis::compare::{Comparison, Judgement, PairedBy, Status};
use crate::display::{human, palette};
use crate::tui::drawing::theme;
use crate::tui::widgets::bars;
use crate::tui::widgets::table::{Column, fitted};

/// How many rows are looked at to size a column. This happens on every frame, and a few thousand are enough.
const MEASURED: usize = 5000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PairField {
    /// The tensor's position in the file.
    Order,
    Name,
    Partner,
    PairedBy,
    Type(usize),
    Measure(ErrorMeasure),
    Bar,
}

/// A measure of the difference within a pair. For each of them, a larger value is worse.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ErrorMeasure {
    Relative,
    Weighted,
    Largest,
    Cosine,
    Differing,
}

impl ErrorMeasure {
    /// Returns the measure that `comparison` is ranked by.
    pub fn main(comparison: &Comparison) -> Self {
        if comparison.criteria.importance.is_some() { Self::Weighted } else { Self::Relative }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Relative => "relative error",
            Self::Weighted => "weighted error",
            Self::Largest => "largest error",
            Self::Cosine => "1 − cosine",
            Self::Differing => "share differing",
        }
    }

    /// Returns this measure of a pair, or `None` if no values were compared. All measures but `Differing` are infinite
    /// if a NaN or an infinity differs.
    pub fn of(self, outcome: &Judgement) -> Option<f64> {
        let found = outcome.difference?;
        Some(match self {
            Self::Differing => found.differing as f64 / found.elements.max(1) as f64,
            _ if found.non_finite > 0 => f64::INFINITY,
            Self::Relative => found.rel_l2(),
            Self::Weighted => outcome.severity(),
            Self::Largest => found.max_abs,
            Self::Cosine => 1.0 - found.cosine(),
        })
    }

    pub fn text(self, outcome: &Judgement) -> String {
        let figures = outcome.figures();
        match self {
            Self::Relative => figures.relative,
            Self::Weighted => figures.weighted,
            Self::Largest => figures.largest,
            Self::Cosine => figures.cosine,
            Self::Differing => figures.differing,
        }
    }
}

impl PairField {
    /// Returns the fields that apply to `comparison`, from left to right.
    pub fn all(comparison: &Comparison) -> Vec<Self> {
        let mut fields = vec![Self::Order, Self::Name];
        if comparison.pairs.iter().any(|pair| pair.paired_by > Some(PairedBy::Name)) {
            fields.push(Self::Partner);
        }
        // Where all were found in one way, the verdict says which.
        let mut ways = comparison.pairs.iter().filter_map(|pair| pair.paired_by);
        if ways.next().is_some_and(|first| ways.any(|way| way != first)) {
            fields.push(Self::PairedBy);
        }
        fields.extend([Self::Type(0), Self::Type(1), Self::Measure(ErrorMeasure::Relative)]);
        if comparison.criteria.importance.is_some() {
            fields.push(Self::Measure(ErrorMeasure::Weighted));
        }
        fields.extend(
            [ErrorMeasure::Largest, ErrorMeasure::Cosine, ErrorMeasure::Differing].map(Self::Measure),
        );
        fields.push(Self::Bar);
        fields
    }

    /// Returns this field's column for a table that is `width` characters wide.
    pub fn column(self, comparison: &Comparison, width: u16) -> Column {
        match self {
            Self::Order => Column::number("order", 7, 9),
            Self::Name => {
                let names = comparison.pairs.iter().take(MEASURED).map(|pair| pair.name().len() + " !".len());
                let widest = names.max().unwrap_or(0).clamp(8, 36) as u16;
                Column::text("tensor", widest.min(width / 3), 0)
            }
            Self::Partner => Column::text("paired with", (width / 4).max(24), 8),
            Self::PairedBy => Column::text("found by", 10, 3),
            Self::Type(side) => {
                let entries = comparison.sides[side].entries.iter().take(MEASURED);
                let widest = entries.map(|entry| entry.type_name().len()).max().unwrap_or(0);
                Column::text(["A", "B"][side], widest.clamp(3, 14) as u16, 2)
            }
            Self::Measure(ErrorMeasure::Relative) => Column::number("rel. err", 10, 1),
            Self::Measure(ErrorMeasure::Weighted) => Column::number("weighted", 10, 1),
            Self::Measure(ErrorMeasure::Largest) => Column::number("max err", 9, 6),
            Self::Measure(ErrorMeasure::Cosine) => Column::number("cosine", 9, 5),
            Self::Measure(ErrorMeasure::Differing) => Column::number("differ", 8, 7),
            Self::Bar => Column::text("", if width > 100 { 16 } else { 5 }, 4),
        }
    }

    /// Puts `rows`, which come worst first, in rising order of this field.
    pub fn sort(self, comparison: &Comparison, rows: &mut [usize]) {
        let pairs = &comparison.pairs;
        rows.reverse();
        match self {
            Self::Order => rows.sort_by_key(|&pair| comparison.file_order(pair)),
            // Pairs are kept in the natural order of their names.
            Self::Name => rows.sort_unstable(),
            Self::Partner => {
                let name = |pair: usize| pairs[pair].other_name().unwrap_or("");
                rows.sort_by(|&a, &b| human::natural_order(name(a), name(b)));
            }
            Self::PairedBy => rows.sort_by_key(|&pair| pairs[pair].paired_by),
            Self::Type(side) => {
                rows.sort_by_key(|&pair| comparison.entry(&pairs[pair], side).map(|entry| entry.type_name()));
            }
            // Cache the keys, since results keep arriving during the sort. Non-negative floats sort like their bits.
            Self::Measure(measure) if measure != ErrorMeasure::main(comparison) => {
                rows.sort_by_cached_key(|&pair| Some(measure.of(comparison.outcome(pair)?)?.abs().to_bits()));
            }
            Self::Measure(_) | Self::Bar => {}
        }
    }

    /// Returns the tensor name that this field shows for a pair, if any, and the width that the rest of its cell needs.
    pub fn name(self, comparison: &Comparison, index: usize) -> (&str, usize) {
        match self {
            Self::Name => (comparison.pairs[index].name(), remark(comparison, index).len()),
            Self::Partner => (comparison.pairs[index].other_name().unwrap_or(""), 0),
            _ => ("", 0),
        }
    }

    /// Returns this field's cell for a pair. `name` is [`Self::name`] fitted to `width`, and `worst` is the error that
    /// fills a bar.
    pub fn cell(
        self,
        comparison: &Comparison,
        index: usize,
        name: String,
        worst: f64,
        width: usize,
    ) -> Line<'static> {
        let (pair, outcome) = (&comparison.pairs[index], comparison.outcome(index));
        let differing = outcome.filter(|outcome| outcome.difference.is_some_and(|found| found.differing > 0));
        let span = match self {
            Self::Order => {
                let (side, entry) = comparison.file_order(index);
                Span::styled(format!("{}{}", ["", "B "][side], entry + 1), theme::DIM)
            }
            Self::Name if !remark(comparison, index).is_empty() => {
                return vec![name.into(), Span::styled(remark(comparison, index), theme::WARNING)].into();
            }
            Self::Name => name.into(),
            Self::Partner => Span::styled(name, theme::DIM),
            Self::PairedBy => {
                Span::styled(pair.paired_by.map(|how| how.to_string()).unwrap_or_default(), theme::DIM)
            }
            Self::Type(side) => {
                let name = comparison.entry(pair, side).map_or("–", |entry| entry.type_name());
                Span::styled(fitted(name, width), [theme::ACCENT, theme::SECOND][side])
            }
            Self::Measure(ErrorMeasure::Relative) => {
                outcome.map_or(Span::styled("…", theme::DIM), status_or_error)
            }
            Self::Measure(measure) => {
                differing.map(|outcome| measure.text(outcome)).unwrap_or_default().into()
            }
            Self::Bar => {
                let share = differing.map_or(0.0, Judgement::severity) / worst;
                Span::styled(
                    bars::slim(share.min(1.0), width),
                    theme::color(palette::sequential(share.min(1.0))),
                )
            }
        };
        span.into()
    }
}

/// Returns ` !` for a compared pair that has a note besides its figures, and otherwise nothing.
fn remark(comparison: &Comparison, index: usize) -> &'static str {
    let has_note = comparison
        .outcome(index)
        .is_some_and(|outcome| outcome.note.is_some() && outcome.difference.is_some());
    if has_note { " !" } else { "" }
}

/// Returns the relative error, marked `≈` if it is accepted, or the status of a pair that has no error to show.
fn status_or_error(outcome: &Judgement) -> Span<'static> {
    let style = if outcome.is_fault() { theme::BAD } else { theme::GOOD };
    let error = ErrorMeasure::Relative.text(outcome);
    match (outcome.status, outcome.difference.filter(|found| found.differing > 0)) {
        (Status::Expected, _) => Span::styled("expected", theme::DIM),
        (status @ (Status::Shape | Status::Moved), _) | (status, None) => Span::styled(status.label(), style),
        (_, Some(found)) if found.non_finite > 0 => Span::styled(error, theme::BAD),
        _ if outcome.is_fault() => error.into(),
        _ => Span::styled(format!("≈ {error}"), theme::GOOD),
    }
}
