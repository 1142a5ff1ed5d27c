//! The tensors that take part in the search, the links found between them, and which lines those account for.

use rayon::prelude::*;

use super::fit::{Confidence, EquationFit, fit};
use super::roles::{NameRole, roles};
use super::sketch::sample;
use crate::analysis::compare::allowance::{Allowance, is_quantized};
use crate::analysis::compare::formula::Equation;
use crate::analysis::compare::layout::{CommonLayout, Layout, LineAxis, LineNumbers, Lines};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::description::{Description, TensorFacts};
use crate::error::{About, Result};
use crate::format::Entry;
use crate::tensor::Tensor;

pub(super) struct PooledTensor<'a> {
    /// The index among the checkpoint's entries.
    pub index: usize,
    pub entry: &'a Entry,
    pub tensor: Tensor,
    pub facts: &'a TensorFacts,
    pub role: NameRole,
    /// Whether the same role in another layer was paired without a look at its values.
    pub has_named_sibling: bool,
}

pub(super) struct Pool<'a> {
    /// The tensors of A and of B, in the natural order of their names.
    pub members: [Vec<PooledTensor<'a>>; 2],
    pub control: &'a Control,
}

impl<'a> Pool<'a> {
    /// Collects the entries that are `open` and have readable values.
    pub fn new(sides: [&'a Checkpoint; 2], open: &[Vec<bool>; 2], control: &'a Control) -> Self {
        let members = [0, 1].map(|side| {
            let checkpoint = sides[side];
            let roles = roles(&checkpoint.entries);
            let kind = |index: usize| (roles[index].id, &checkpoint.entries[index].shape);
            let named: foldhash::HashSet<_> =
                (0..roles.len()).filter(|&index| !open[side][index]).map(kind).collect();
            let member = |&index: &usize| {
                Some(PooledTensor {
                    index,
                    entry: &checkpoint.entries[index],
                    tensor: checkpoint.tensor(index).ok().filter(|tensor| !tensor.is_empty())?,
                    facts: &Description::of(checkpoint).tensors[index],
                    role: roles[index],
                    has_named_sibling: named.contains(&kind(index)),
                })
            };
            checkpoint.by_name().iter().filter(|&&index| open[side][index]).filter_map(member).collect()
        });
        Self { members, control }
    }

    pub fn ends(&self, members: [usize; 2]) -> [&PooledTensor<'a>; 2] {
        [&self.members[0][members[0]], &self.members[1][members[1]]]
    }

    /// Applies `work` to each of `items` on all cores, until the search is cancelled.
    pub fn map<I: Sync, T: Send>(
        &self,
        items: &[I],
        work: impl Fn(&I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        items.par_iter().map(|item| self.control.check().and_then(|()| work(item))).collect()
    }

    fn quantized_side(&self, members: [usize; 2]) -> Option<usize> {
        (0..2).rev().find(|&side| is_quantized(self.ends(members)[side].entry))
    }

    /// Returns the common layout of two members. A quantized side is read as stored, so that its blocks stay whole.
    /// Otherwise B is read as stored if all its lines are in place, and A if not.
    pub fn frame(&self, members: [usize; 2], layout: &Layout) -> CommonLayout {
        let anchor = self.quantized_side(members).unwrap_or(usize::from(layout.0[1].is_all()));
        layout.frame(anchor, self.ends(members)[anchor].tensor.shape())
    }

    /// Returns the link between two members with this `layout`, if a sample of their values confirms it.
    pub fn link(&self, members: [usize; 2], layout: Layout) -> Result<Option<LineLink>> {
        let [a, b] = self.ends(members);
        let frame = self.frame(members, &layout);
        let samples = [(a, &layout.0[0]), (b, &layout.0[1])].map(|(member, lines)| {
            sample(&frame.view(lines, &member.tensor), 64, 32).about(&member.entry.name)
        });
        let [sample_a, sample_b] = samples;
        let allowances = [false, true].map(|is_computed| Allowance::between([a.entry, b.entry], is_computed));
        let found = fit([&sample_a?, &sample_b?], allowances.each_ref(), self.quantized_side(members));
        let is_integral = |member: &PooledTensor| member.tensor.dtype().is_integral();
        let found = found.filter(|found| found.equation.is_none() || !is_integral(a) && !is_integral(b));
        Ok(found.map(|found| LineLink::new(members, layout, found)))
    }
}

/// Lines of a tensor of A that are lines of a tensor of B.
#[derive(Debug, Clone)]
pub(super) struct LineLink {
    pub members: [usize; 2],
    pub layout: Layout,
    pub equation: Option<Equation>,
    pub strength: Confidence,
    pub residual: f64,
    /// A note on where the values really are, if the link was changed to follow other layers, or on why it is
    /// refused.
    pub note: Option<String>,
    /// Whether the link is a fault even if the values agree. `note` says why.
    pub is_refused: bool,
}

impl LineLink {
    fn new(
        members: [usize; 2],
        layout: Layout,
        EquationFit { equation, strength, residual }: EquationFit,
    ) -> Self {
        Self { members, layout, equation, strength, residual, note: None, is_refused: false }
    }

    pub fn refuse(&mut self, reason: impl Into<String>) {
        self.note = Some(reason.into());
        self.is_refused = true;
    }
}

#[derive(Clone)]
enum Coverage {
    None,
    Some { axis: LineAxis, taken: Vec<bool>, left: u64 },
    All,
}

/// The accepted links, and which lines they cover. No line is in two links, except for copies of tied tensors.
pub(super) struct AcceptedLinks {
    pub links: Vec<LineLink>,
    coverage: [Vec<Coverage>; 2],
}

impl AcceptedLinks {
    pub fn new(pool: &Pool) -> Self {
        let coverage = pool.members.each_ref().map(|members| vec![Coverage::None; members.len()]);
        Self { links: Vec::new(), coverage }
    }

    /// Returns the members of each side that still have lines without a link.
    pub fn unfinished(&self) -> [Vec<usize>; 2] {
        [0, 1].map(|side| (0..self.coverage[side].len()).filter(|&at| !self.is_finished(side, at)).collect())
    }

    pub fn is_finished(&self, side: usize, member: usize) -> bool {
        matches!(self.coverage[side][member], Coverage::All)
    }

    pub fn is_untouched(&self, side: usize, member: usize) -> bool {
        matches!(self.coverage[side][member], Coverage::None)
    }

    /// Returns the unlinked lines of a member that is partly linked.
    pub fn rest(&self, side: usize, member: usize) -> Option<Lines> {
        let Coverage::Some { axis, taken, .. } = &self.coverage[side][member] else { return None };
        let left = (0..).zip(taken).filter(|(_, is_taken)| !**is_taken).map(|(line, _)| line);
        Some(Lines { axis: *axis, picks: LineNumbers::of(left.collect()) })
    }

    pub fn is_free(&self, side: usize, member: usize, lines: &Lines) -> bool {
        match &self.coverage[side][member] {
            Coverage::None => true,
            Coverage::Some { axis, taken, .. } => {
                *axis == lines.axis && lines.picks.iter().all(|line| !taken[line as usize])
            }
            Coverage::All => false,
        }
    }

    /// Accepts `link` if its lines are free on both sides, and gives it back otherwise.
    pub fn claim(&mut self, link: LineLink) -> Option<LineLink> {
        if !(0..2).all(|side| self.is_free(side, link.members[side], &link.layout.0[side])) {
            return Some(link);
        }
        self.record(link);
        None
    }

    /// Accepts each of `links` whose lines are still free, the best first.
    pub fn claim_best(&mut self, pool: &Pool, mut links: Vec<LineLink>) {
        let is_across_layers = |link: &LineLink| {
            let [a, b] = pool.ends(link.members);
            a.role.layer != b.role.layer
        };
        // Rows come before columns, so that all parts of a stack are taken along one axis.
        let split_axes = |link: &LineLink| {
            link.layout.0.iter().filter(|lines| !lines.is_whole()).map(|lines| lines.axis.inner).max()
        };
        links.sort_by(|x, y| {
            (x.strength, split_axes(x))
                .cmp(&(y.strength, split_axes(y)))
                .then(x.residual.total_cmp(&y.residual))
                .then(is_across_layers(x).cmp(&is_across_layers(y)))
        });
        for link in links {
            self.claim(link);
        }
    }

    /// Accepts `link`, whose lines on each side are free or belong to a finished member.
    pub fn record(&mut self, link: LineLink) {
        for (side, lines) in link.layout.0.iter().enumerate() {
            let coverage = &mut self.coverage[side][link.members[side]];
            if lines.is_whole() {
                *coverage = Coverage::All;
            } else if matches!(coverage, Coverage::None) {
                let left = lines.axis.count();
                *coverage = Coverage::Some { axis: lines.axis, taken: vec![false; left as usize], left };
            }
            if let Coverage::Some { taken, left, .. } = coverage {
                for line in lines.picks.iter() {
                    taken[line as usize] = true;
                }
                *left -= lines.picks.count();
                if *left == 0 {
                    *coverage = Coverage::All;
                }
            }
        }
        self.links.push(link);
    }
}
