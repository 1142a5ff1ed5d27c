//! Whether two samples hold the same values, and by what formula.

use crate::analysis::compare::allowance::Allowance;
use crate::analysis::compare::formula::{Equation, ValueTransform};

/// The largest residual that counts as a match, as a share of the values' spread. It is a correlation of about 0.8.
const UNRELATED: f64 = 0.6;
/// A match counts as evidence when chance would give it less often than this.
const CHANCE: f64 = 1e-8;
/// The fewest values for which outliers can be dropped, and rounding can be told from a chance resemblance.
const FEW: usize = 16;
/// One value in this many may be damaged without hiding the match. The full comparison then finds it.
const VALUES_PER_OUTLIER: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Confidence {
    /// The samples are the same up to rounding, and chance cannot explain that.
    Certain,
    /// The samples are the same, but too short or too uniform to show where the values came from.
    Faint,
    /// The samples are related, as a fine-tune is to its base.
    Loose,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct EquationFit {
    pub equation: Option<Equation>,
    pub strength: Confidence,
    /// The error that the equation leaves, relative to the spread of the values.
    pub residual: f64,
}

/// Finds the simplest equation that relates two samples, or returns `None` if they are unrelated.
///
/// `allowances` say what rounding explains without and with a formula. `stored` is a quantized side, if any, to which
/// no formula may be applied.
pub(super) fn fit(
    [a, b]: [&[f32]; 2],
    allowances: [&Allowance; 2],
    stored: Option<usize>,
) -> Option<EquationFit> {
    if a.iter().zip(b).all(|(a, b)| a == b || a.is_nan() && b.is_nan()) {
        let changes = a.windows(2).filter(|two| two[0] != two[1] && !two[0].is_nan()).count();
        let strength = if changes >= 3 { Confidence::Certain } else { Confidence::Faint };
        return Some(EquationFit { equation: None, strength, residual: 0.0 });
    }
    let finite = a.iter().zip(b).filter(|(a, b)| a.is_finite() && b.is_finite());
    let points: Vec<[f32; 2]> = finite.map(|(&a, &b)| [a, b]).collect();
    if 2 * points.len() <= a.len() || move_independently(&points) {
        return None;
    }
    let mut best = EquationTrial::of(&points, None, allowances[0]);
    let may_be_linear = best.may_gain_by_a_line();
    for form in [EquationForm::MinusExp, EquationForm::Factor, EquationForm::Offset, EquationForm::Both] {
        // Quantization is coarse enough to hide a factor of 0.9, and rounding to a float is not.
        let is_settled = best.is_within_rounding && stored.is_none();
        let has_too_few_points = form.unknowns() + 2 > points.len().max(2);
        if is_settled || has_too_few_points {
            break;
        }
        if form != EquationForm::MinusExp && !may_be_linear {
            break;
        }
        let trials = (0..2).filter(|&from| stored != Some(from)).filter_map(|from| {
            let formula = form.estimate(&points, from, allowances[1])?;
            Some(EquationTrial::of(&points, Some(Equation { from, formula }), allowances[1]))
        });
        let better = trials.filter(|trial| trial.improves_on(&best, allowances[1]));
        // B = A × 5.6 and A = B × 0.17857143 say the same, and the converter wrote the first.
        let plainest = better.min_by_key(|trial| (trial.error > 0.0, trial.digits()));
        if let Some(trial) = plainest {
            best = EquationTrial { unknowns: form.unknowns(), ..trial };
        }
    }
    Some(EquationFit { equation: best.equation, strength: best.strength()?, residual: best.residual })
}

/// Returns whether the two sides rise and fall independently, so that no formula can relate them. This rejects most
/// false candidates cheaply.
fn move_independently(points: &[[f32; 2]]) -> bool {
    /// The fewest steps to judge by. Fewer may agree by chance, or disagree because of a little noise.
    const ENOUGH: usize = 48;
    let mut steps = 0;
    let mut weights = [0.0; 2];
    for (from, to) in points.iter().zip(&points[points.len() / 2..]) {
        let product = f64::from(to[0] - from[0]) * f64::from(to[1] - from[1]);
        steps += usize::from(product != 0.0);
        // Large steps survive quantization best, but one damaged value must not outweigh the rest.
        weights[usize::from(product < 0.0)] += product.abs().sqrt();
    }
    steps >= ENOUGH && 2.0 * weights[0].min(weights[1]) > weights[0].max(weights[1])
}

/// The result of testing one equation on the sample.
struct EquationTrial {
    equation: Option<Equation>,
    /// The number of constants that were fitted to the sample.
    unknowns: usize,
    count: usize,
    /// The error relative to the size of the values.
    error: f64,
    /// The error relative to the spread of the values, so that norm weights which are all near 1 do not look alike.
    residual: f64,
    is_within_rounding: bool,
    /// The residual of the best line through the points.
    line_residual: f64,
}

impl EquationTrial {
    fn of(points: &[[f32; 2]], equation: Option<Equation>, allowance: &Allowance) -> Self {
        let predicted = |point: &[f32; 2]| match equation {
            Some(Equation { from, formula }) => [formula.of(point[from]).into(), point[1 - from].into()],
            None => point.map(f64::from),
        };
        let mut points: Vec<[f64; 2]> = points.iter().map(predicted).collect();
        drop_worst(&mut points, |[x, y]| y - x);
        let gap = mean(&points, |[x, y]| (y - x).powi(2)).sqrt();
        let size = mean(&points, |[_, y]| y * y).sqrt();
        let centre = mean(&points, |[_, y]| y);
        let spread = mean(&points, |[_, y]| (y - centre).powi(2)).sqrt();
        let (factor, offset) = EquationForm::Both.least_squares(&points);
        let line_gap = mean(&points, |[x, y]| (y - x * factor - offset).powi(2)).sqrt();
        let against = |scale: f64| if gap == 0.0 { 0.0 } else { gap / scale };
        Self {
            equation,
            unknowns: 0,
            count: points.len(),
            error: against(size),
            residual: if spread > 0.0 { against(spread) } else { f64::INFINITY },
            is_within_rounding: against(size) <= allowance.most(),
            line_residual: line_gap / spread,
        }
    }

    /// Returns whether the best factor and offset would leave a match, and a better one than this.
    fn may_gain_by_a_line(&self) -> bool {
        self.line_residual <= UNRELATED
            && self.residual.powi(2) > self.line_residual.powi(2) * (1.0 + self.least_gain())
    }

    /// Returns the least significant improvement: five standard errors, as a share of the squared residual.
    fn least_gain(&self) -> f64 {
        25.0 / self.count as f64
    }

    fn improves_on(&self, simpler: &Self, allowance: &Allowance) -> bool {
        if !self.is_within_rounding {
            return !simpler.is_within_rounding && self.residual < simpler.residual / 3.0;
        }
        // The gain must be beyond chance, and beyond what a quantizer's shrinking gives.
        let needed = self.least_gain() + (2.0 * allowance.typical()).powi(2);
        simpler.residual.powi(2) > self.residual.powi(2) * (1.0 + needed)
    }

    fn digits(&self) -> usize {
        let Some(Equation { formula: ValueTransform::Linear { factor, offset }, .. }) = self.equation else {
            return 0;
        };
        let digits = |value: f32| format!("{:e}", value.abs()).find('e').unwrap_or(0);
        digits(factor) + digits(offset)
    }

    fn strength(&self) -> Option<Confidence> {
        let is_related = self.residual <= UNRELATED;
        let is_evidence = is_related && self.residual.powi((self.count - self.unknowns) as i32) <= CHANCE;
        let is_short_match = self.count < FEW && self.unknowns == 0 && (is_related || self.count == 1);
        match (is_evidence, self.is_within_rounding) {
            (true, true) => Some(Confidence::Certain),
            (true, false) => Some(Confidence::Loose),
            (false, true) if is_short_match => Some(Confidence::Faint),
            (false, _) => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum EquationForm {
    MinusExp,
    Factor,
    Offset,
    Both,
}

impl EquationForm {
    fn unknowns(self) -> usize {
        match self {
            Self::MinusExp => 0,
            Self::Factor | Self::Offset => 1,
            Self::Both => 2,
        }
    }

    /// Returns the formula of this form that best turns side `from` of `points` into the other.
    fn estimate(self, points: &[[f32; 2]], from: usize, allowance: &Allowance) -> Option<ValueTransform> {
        if self == Self::MinusExp {
            let negatives = points.iter().filter(|point| point[1 - from] < 0.0).count();
            return (10 * negatives >= 9 * points.len()).then_some(ValueTransform::MinusExp);
        }
        let mut points: Vec<[f64; 2]> =
            points.iter().map(|point| [point[from].into(), point[1 - from].into()]).collect();
        let (factor, offset) = self.least_squares(&points);
        drop_worst(&mut points, |[x, y]| y - x * factor - offset);
        let (factor, offset) = self.least_squares(&points);

        let gap = mean(&points, |[x, y]| (y - x * factor - offset).powi(2)).sqrt();
        let uncertainty = 4.0 * gap / (points.len() as f64).sqrt();
        let shrinking = factor.abs() * allowance.shrinkage();
        let factor = roundest(factor, uncertainty / mean(&points, |[x, _]| x * x).sqrt() + shrinking);
        let offset = roundest(offset, uncertainty);
        (factor.is_normal() && offset.is_finite()).then_some(ValueTransform::Linear { factor, offset })
    }

    /// Returns the factor and the offset of this form that best fit `points`.
    fn least_squares(self, points: &[[f64; 2]]) -> (f64, f64) {
        let [x0, y0] = match self {
            Self::Factor => [0.0; 2],
            _ => [mean(points, |[x, _]| x), mean(points, |[_, y]| y)],
        };
        let factor = match self {
            Self::Offset => 1.0,
            _ => mean(points, |[x, y]| (x - x0) * (y - y0)) / mean(points, |[x, _]| (x - x0).powi(2)),
        };
        (factor, y0 - factor * x0)
    }
}

fn mean(points: &[[f64; 2]], term: impl Fn([f64; 2]) -> f64) -> f64 {
    points.iter().map(|&point| term(point)).sum::<f64>() / points.len() as f64
}

/// Drops the few points with the largest `gap`.
fn drop_worst(points: &mut Vec<[f64; 2]>, gap: impl Fn([f64; 2]) -> f64) {
    if points.len() >= FEW {
        let kept = points.len() - points.len().div_ceil(VALUES_PER_OUTLIER);
        points.select_nth_unstable_by(kept, |&x, &y| gap(x).abs().total_cmp(&gap(y).abs()));
        points.truncate(kept);
    }
}

/// Returns the number with the fewest digits that is within `uncertainty` of `value`.
fn roundest(value: f64, uncertainty: f64) -> f32 {
    let rounded = (0..8).filter_map(|decimals| format!("{value:.decimals$e}").parse::<f32>().ok());
    rounded.into_iter().find(|&short| (f64::from(short) - value).abs() <= uncertainty).unwrap_or(value as f32)
}
