//! The figures of every row of a tensor or of a pair, with their tokens, to sort and search.

use std::ops::Range;

use super::{Ranking, extend_runs, is_alike, ranked, row_norms};
use crate::compute::control::Control;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tokens::Vocabulary;

/// A row with less than this share of the median norm has hardly been trained.
const NEAR_ZERO: f64 = 0.05;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum RowMeasure {
    /// The norm of a row of the tensor, or of side A.
    Norm,
    OtherNorm,
    /// The norm of the difference.
    Change,
    /// The norm of the difference, as a share of side A's norm.
    RelativeChange,
}

pub struct RowTable {
    /// One list for each [`RowMeasure`], in that order. A single tensor has only the first.
    figures: Vec<Vec<f64>>,
    /// The greatest finite figure of each measure.
    largest: Vec<f64>,
    pub tokens: Option<Vocabulary<'static>>,
    /// The median of the main measure.
    pub median: f64,
    /// The rows of a tensor that are near zero, or those of a pair that did not change.
    pub idle: Vec<Range<u64>>,
}

impl RowTable {
    /// Measures the rows of `tensors`, which is either one tensor, or A, B and their difference.
    pub fn new(tensors: &[&Tensor], tokens: Option<Vocabulary<'static>>, control: &Control) -> Result<Self> {
        let mut figures =
            tensors.iter().map(|tensor| row_norms(tensor, control)).collect::<Result<Vec<_>>>()?;
        if let [norms, _, changes] = &figures[..] {
            let share =
                |(&change, &norm): (&f64, &f64)| if change == 0.0 { 0.0 } else { (change / norm).abs() };
            figures.push(changes.iter().zip(norms).map(share).collect());
        }
        let largest = |all: &Vec<f64>| {
            all.iter().copied().filter(|one| one.is_finite()).fold(f64::MIN_POSITIVE, f64::max)
        };
        let largest = figures.iter().map(largest).collect();
        let mut table = Self { figures, largest, tokens, median: 0.0, idle: Vec::new() };

        let main = table.main_measure();
        let mut sorted = table.figures(main).to_vec();
        let middle = sorted.len() / 2;
        table.median = *sorted.select_nth_unstable_by(middle, f64::total_cmp).1;
        let is_weak = |norm: f64| main == RowMeasure::Norm && norm < NEAR_ZERO * table.median;
        let mut idle = Vec::new();
        for (row, &figure) in (0..).zip(table.figures(main)) {
            if figure == 0.0 || is_weak(figure) {
                extend_runs(&mut idle, row..row + 1);
            }
        }
        Ok(Self { idle, ..table })
    }

    pub fn rows(&self) -> u64 {
        self.figures[0].len() as u64
    }

    pub fn main_measure(&self) -> RowMeasure {
        if self.figures.len() == 1 { RowMeasure::Norm } else { RowMeasure::Change }
    }

    pub fn figures(&self, measure: RowMeasure) -> &[f64] {
        &self.figures[measure as usize]
    }

    pub fn largest(&self, measure: RowMeasure) -> f64 {
        self.largest[measure as usize]
    }

    /// Returns whether all rows of `run` have the same figure.
    pub fn is_same_along(&self, measure: RowMeasure, run: &Range<u64>) -> bool {
        let figures = &self.figures(measure)[run.start as usize..run.end as usize];
        figures.iter().all(|figure| figure.total_cmp(&figures[0]).is_eq())
    }

    /// Returns the text that the row's token stands for, in quotation marks.
    pub fn token(&self, row: u64) -> Option<String> {
        self.tokens.as_ref()?.quoted(row as usize)
    }

    /// Returns the rows that match `search`, exact matches first. With no search, adjacent rows with equal figures
    /// form one range.
    pub fn lines(&self, measure: RowMeasure, ranking: Ranking, search: &str) -> Vec<Range<u64>> {
        let figures = self.figures(measure);
        let rank = |rows| ranked(figures, rows, ranking, usize::MAX);
        if search.is_empty() {
            let rows = rank((0..self.rows()).collect());
            let with_figure = |row: u64| (row, figures[row as usize]);
            let runs = rows.chunk_by(|&a, &b| is_alike(with_figure(a.min(b)), with_figure(a.max(b))));
            let span = |run: &[u64]| {
                // A ranking may list them backwards.
                let ends = [run[0], run[run.len() - 1]];
                ends[0].min(ends[1])..ends[0].max(ends[1]) + 1
            };
            return runs.map(span).collect();
        }
        let (whole, partial) = self.matches(search);
        rank(whole).into_iter().chain(rank(partial)).map(|row| row..row + 1).collect()
    }

    /// Returns the rows whose number or token is `search`, and those whose token holds it. Case does not matter.
    fn matches(&self, search: &str) -> (Vec<u64>, Vec<u64>) {
        let numbers = row_numbers(search).unwrap_or_default();
        let search = search.to_lowercase();
        let mut whole = Vec::new();
        let mut partial = Vec::new();
        for row in 0..self.rows() {
            let forms = |tokens: &Vocabulary| {
                Some([tokens.stored(row as usize)?.to_lowercase(), tokens.text(row as usize)?.to_lowercase()])
            };
            let forms = self.tokens.as_ref().and_then(forms).unwrap_or_default();
            if numbers.contains(&row) || forms.iter().any(|form| *form == search || form.trim() == search) {
                whole.push(row);
            } else if forms.iter().any(|form| form.contains(&search)) {
                partial.push(row);
            }
        }
        (whole, partial)
    }
}

/// Parses `17` or `100-200`, whose end is inclusive.
fn row_numbers(text: &str) -> Option<Range<u64>> {
    let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
    Some(first.trim().parse().ok()?..last.trim().parse::<u64>().ok()?.checked_add(1)?)
}
