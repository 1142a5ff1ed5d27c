//! The pattern in a list of line numbers, and a layout in words from which a port can be written.

use super::layout::{Layout, LineAxis, LineNumbers, Lines};
use crate::display::human;
use crate::shape;

/// The most ranges that are spelled out.
const SHOWN: usize = 12;
const COUNTERS: [char; 5] = ['i', 'j', 'k', 'l', 'm'];

#[derive(Debug, Clone, Copy, PartialEq)]
struct Loop {
    count: usize,
    step: i64,
}

#[derive(Debug, PartialEq)]
enum Pattern {
    /// Nested loops, outermost first.
    Loops(Vec<Loop>),
    /// The first `period` numbers, again and again with `shift` added.
    Repeats {
        period: usize,
        shift: i64,
    },
    None,
}

fn pattern(lines: &[u32]) -> Pattern {
    if let Some(loops) = loops(lines) {
        return Pattern::Loops(loops);
    }
    for period in (2..=lines.len() / 2).filter(|&period| lines.len().is_multiple_of(period)) {
        if let Some(shift) = shift_between_periods(lines, period) {
            return Pattern::Repeats { period, shift };
        }
    }
    Pattern::None
}

fn gap(from: u32, to: u32) -> i64 {
    i64::from(to) - i64::from(from)
}

fn shift_between_periods(lines: &[u32], period: usize) -> Option<i64> {
    let shift = gap(lines[0], lines[period]);
    lines.iter().zip(&lines[period..]).all(|(&from, &to)| gap(from, to) == shift).then_some(shift)
}

/// Returns the length and the step of the evenly spaced run at the start of `lines`.
fn first_loop(lines: &[u32]) -> Loop {
    let step = if lines.len() > 1 { gap(lines[0], lines[1]) } else { 1 };
    Loop { count: 1 + lines.windows(2).take_while(|two| gap(two[0], two[1]) == step).count(), step }
}

fn loops(lines: &[u32]) -> Option<Vec<Loop>> {
    if lines.len() <= 1 {
        return Some(Vec::new());
    }
    let innermost = first_loop(lines);
    if !lines.chunks(innermost.count).all(|chunk| first_loop(chunk) == innermost) {
        return None;
    }
    let starts: Vec<u32> = lines.iter().copied().step_by(innermost.count).collect();
    let mut all = loops(&starts)?;
    all.push(innermost);
    (all.len() <= COUNTERS.len()).then_some(all)
}

/// Formats a range as NumPy does: `0:64`, `1:64:2` or `7`.
fn range_text(start: u64, step: u64, count: u64) -> String {
    match (count, step) {
        (1, _) => start.to_string(),
        (_, 1) => format!("{start}:{}", start + count),
        _ => format!("{start}:{}:{step}", start + (count - 1) * step + 1),
    }
}

fn ranges(mut lines: &[u32]) -> Vec<String> {
    let mut texts = Vec::new();
    while let Some(&start) = lines.first() {
        let found = first_loop(lines);
        let is_range = found.step == 1 || found.step > 1 && found.count > 2;
        let count = if is_range { found.count } else { 1 };
        texts.push(range_text(start.into(), found.step.unsigned_abs(), count as u64));
        lines = &lines[count..];
    }
    texts
}

/// Formats nested loops as a formula, such as `32 + 64i + j + 32k (i < 9, j < 32, k < 2)`.
fn formula(start: u32, loops: &[Loop]) -> String {
    let mut sum = if start == 0 { String::new() } else { start.to_string() };
    for (Loop { step, .. }, counter) in loops.iter().zip(COUNTERS) {
        if !sum.is_empty() {
            sum += if *step < 0 { " - " } else { " + " };
        }
        if step.abs() != 1 {
            sum += &step.abs().to_string();
        }
        sum.push(counter);
    }
    let bounds = loops.iter().zip(COUNTERS).map(|(each, counter)| format!("{counter} < {}", each.count));
    format!("{sum} ({})", human::joined(bounds, ", "))
}

/// Describes `loops` if they are one of the two row orders that rotary embeddings use within a head.
fn by_head(loops: &[Loop]) -> Option<String> {
    let (heads, [outer, inner]) = loops.split_last_chunk()?;
    let heads = human::counted(heads.iter().map(|each| each.count).product::<usize>(), "head");
    if outer.step == 1 && inner.count == 2 && inner.step == outer.count as i64 {
        Some(format!(", which interleaves the halves of each of {heads}"))
    } else if outer.step == 1 && outer.count == 2 && inner.step == 2 {
        Some(format!(", which puts even before odd in each of {heads}"))
    } else {
        None
    }
}

impl LineNumbers {
    /// Returns whether a program would put lines in this order on purpose.
    pub fn is_regular(&self) -> bool {
        let Self::Listed(lines) = self else { return true };
        let breaks = lines.windows(2).filter(|two| gap(two[0], two[1]) != 1).count();
        breaks <= 1 || pattern(lines) != Pattern::None
    }

    fn words(&self) -> String {
        let lines = match self {
            &Self::Even { start, step, count } => return range_text(start, step, count),
            Self::Listed(lines) => lines,
        };
        match pattern(lines) {
            Pattern::Loops(loops) => formula(lines[0], &loops) + &by_head(&loops).unwrap_or_default(),
            Pattern::Repeats { period, shift } => format!(
                "{}, and the same {} each {shift} further on",
                human::some_of(ranges(&lines[..period]).into_iter(), SHOWN),
                human::counted(lines.len() / period - 1, "more time")
            ),
            Pattern::None => human::some_of(ranges(lines).into_iter(), SHOWN),
        }
    }
}

/// Returns what the lines of `axis` are called in a tensor of `shape`.
fn noun(axis: LineAxis, shape: &[u64]) -> String {
    if axis.len == 1 || axis.count() == 1 {
        return "values".into();
    }
    if axis.is_rows() {
        return "rows".into();
    }
    match (0..shape.len()).rev().find(|&dimension| LineAxis::along(shape, dimension) == axis) {
        Some(dimension) if dimension + 2 < shape.len() => format!("lines along axis {dimension}"),
        _ => "columns".into(),
    }
}

impl Lines {
    /// Describes these lines of a tensor of `shape`, as in `rows 64:96`.
    pub fn words(&self, shape: &[u64]) -> String {
        let noun = noun(self.axis, shape);
        if self.is_all() {
            return noun;
        }
        match self.matrix_in(shape) {
            Some(matrix) => format!("{noun} in [{matrix}]"),
            None => format!("{noun} {}", self.picks.words()),
        }
    }

    /// Returns which matrix of a stack these lines are, if they are exactly one.
    fn matrix_in(&self, shape: &[u64]) -> Option<u64> {
        let (&[matrices, _, _], &LineNumbers::Even { start, step: 1, count }) = (shape, &self.picks) else {
            return None;
        };
        let is_within_matrices = self.axis.outer.is_multiple_of(matrices);
        (is_within_matrices && count * matrices == self.axis.count() && start.is_multiple_of(count))
            .then(|| start / count)
    }
}

impl Layout {
    /// Describes how B is made from A, given their `shapes`. Returns `None` if they are laid out alike.
    pub fn words(&self, shapes: [&[u64]; 2]) -> Option<String> {
        let [a, b] = &self.0;
        if a.is_all() && b.is_all() {
            if a.axis == b.axis {
                let is_reshaped = shape::squeezed(shapes[0]) != shape::squeezed(shapes[1]);
                return is_reshaped.then(|| format!("reshaped to {}", human::shape(shapes[1])));
            }
            if let [[.., rows, columns], [.., down, across]] = shapes
                && (rows, columns) == (across, down)
                && a.axis.inner == *columns
                && b.axis.is_rows()
            {
                return Some("transposed".into());
            }
        }
        Some(format!("B's {} are A's {}", b.words(shapes[1]), a.words(shapes[0])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orders_are_put_in_words() {
        let words = |lines: &[u32]| LineNumbers::of(lines.to_vec()).words();
        assert_eq!(words(&[1, 3, 5]), "1:6:2");
        assert_eq!(
            words(&[0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11]),
            "6i + j + 3k (i < 2, j < 3, k < 2), which interleaves the halves of each of 2 heads"
        );
        assert_eq!(words(&[3, 2, 1, 0]), "3 - i (i < 4)");
        assert_eq!(
            words(&[1, 0, 2, 3, 4, 6, 5, 7, 8, 9]),
            "1, 0, 2:5, and the same 1 more time each 5 further on"
        );
    }

    #[test]
    fn two_rows_that_changed_places_are_no_pattern() {
        assert!(!LineNumbers::of(vec![0, 1, 5, 3, 4, 2, 6, 7]).is_regular());
        assert!(LineNumbers::of(vec![5, 6, 7, 0, 1, 2, 3, 4]).is_regular());
    }
}
