//! The figures of every head or every expert of a model or of a comparison, by layer.

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::compare::Comparison;
use super::groups::{AxisSplit, GroupBy, GroupFigures, Grouping, PairValues, by_group};
use super::layers::{LayerMap, Role};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human;
use crate::error::{About, Result};
use crate::format::Entry;
use crate::shape;

/// Figures by layer and by head or expert. It can be read while [`Self::fill`] fills it.
pub struct GroupMap {
    pub by: GroupBy,
    /// The sets of weights that can be shown. There is at least one.
    pub sets: Vec<WeightSet>,
    source: MapSource,
    members: Vec<GroupMember>,
}

enum MapSource {
    Model(Arc<Checkpoint>),
    Comparison(Arc<Comparison>),
}

/// The weights that one map shows: one role in all layers, or all roles of the experts together.
pub struct WeightSet {
    pub name: String,
    /// The numbers of the layers that have them.
    pub layers: Vec<u64>,
    /// For each of those layers, indices into the map's members.
    members: Vec<Vec<usize>>,
    /// The split that supplies the names of its heads or experts.
    naming: AxisSplit,
}

/// A tensor or a pair that has heads or experts, or that belongs to one expert.
struct GroupMember {
    item: usize,
    layer: u64,
    grouping: Grouping,
    /// The distance between the first elements of neighbouring groups.
    stride: u64,
    figures: OnceLock<Vec<GroupFigures>>,
}

/// One head or expert of one layer.
#[derive(Clone, Copy)]
pub struct GroupCell {
    /// The entry or pair that holds it; the first, where there are several.
    pub item: usize,
    /// Where it starts in that tensor.
    pub position: u64,
    /// Its figures, or `None` until all of it has been read.
    pub figures: Option<GroupFigures>,
}

impl WeightSet {
    pub fn name_of(&self, group: usize) -> String {
        self.naming.name(group as u64)
    }

    pub fn short_name(&self, group: usize) -> String {
        self.naming.short_name(group as u64)
    }
}

impl GroupMap {
    /// Lays out the map without reading values. Returns `None` if the model has no known heads or experts.
    pub fn of_model(checkpoint: &Arc<Checkpoint>, layers: &LayerMap, by: GroupBy) -> Option<Self> {
        let grouping = |entry: usize| {
            let grouping = Grouping::of(checkpoint, entry).filter(|_| checkpoint.is_readable(entry))?;
            Some((grouping, checkpoint.entries[entry].shape.clone()))
        };
        Self::new(MapSource::Model(checkpoint.clone()), layers, by, grouping)
    }

    pub fn of_comparison(comparison: &Arc<Comparison>, layers: &LayerMap, by: GroupBy) -> Option<Self> {
        let grouping = |pair: usize| {
            let values = PairValues::of(comparison, pair)?;
            Some((values.grouping, values.a.shape().into()))
        };
        Self::new(MapSource::Comparison(comparison.clone()), layers, by, grouping)
    }

    fn new(
        source: MapSource,
        layers: &LayerMap,
        by: GroupBy,
        grouping: impl Fn(usize) -> Option<(Grouping, shape::Shape)>,
    ) -> Option<Self> {
        let mut map = Self { by, sets: Vec::new(), source, members: Vec::new() };
        let mut stacks = Vec::new();
        for roles in layers.roles.chunk_by(|a, b| a.stack == b.stack) {
            let stack = &layers.stacks[roles[0].stack];
            let with_members =
                roles.iter().map(|role| (role, map.add_members(role, &stack.layers, &grouping)));
            let roles: Vec<_> = with_members.filter(|(_, members)| !members.is_empty()).collect();
            if !roles.is_empty() {
                stacks.push((stack.name.as_str(), roles));
            }
        }
        let stack_names = human::without_shared_ends(&stacks.iter().map(|stack| stack.0).collect::<Vec<_>>());
        for (stack_name, (_, roles)) in stack_names.iter().zip(&stacks) {
            let prefix = if stacks.len() > 1 { format!("{stack_name} ") } else { String::new() };
            if by == GroupBy::Expert && roles.len() > 1 {
                map.add_set(format!("{prefix}all"), roles.iter().flat_map(|role| role.1.clone()).collect());
            }
            let names =
                human::without_shared_ends(&roles.iter().map(|role| &*role.0.name).collect::<Vec<_>>());
            for (name, (_, members)) in names.iter().zip(roles) {
                map.add_set(format!("{prefix}{name}"), members.clone());
            }
        }
        (!map.sets.is_empty()).then_some(map)
    }

    /// Adds the items of `role` that belong in this map, and returns their member indices. Biases are left out.
    fn add_members(
        &mut self,
        role: &Role,
        layers: &[u64],
        grouping: impl Fn(usize) -> Option<(Grouping, shape::Shape)>,
    ) -> Vec<usize> {
        let known = self.members.len();
        for (&place, items) in &role.cells {
            for &item in items {
                let (Some(&layer), Some((grouping, shape))) = (layers.get(place), grouping(item)) else {
                    continue;
                };
                let (stride, least_rank) = match &grouping {
                    Grouping::Split(split) => (
                        split.size * shape::strides(&shape)[split.axis],
                        2 + usize::from(split.by == GroupBy::Expert),
                    ),
                    Grouping::Expert(_) => (0, 2),
                };
                if grouping.by() == self.by && shape.len() >= least_rank {
                    self.members.push(GroupMember {
                        item,
                        layer,
                        grouping,
                        stride,
                        figures: OnceLock::new(),
                    });
                }
            }
        }
        (known..self.members.len()).collect()
    }

    fn add_set(&mut self, name: String, mut members: Vec<usize>) {
        members.sort_by_key(|&member| self.members[member].layer);
        let by_layer = members.chunk_by(|&a, &b| self.members[a].layer == self.members[b].layer);
        let naming = match &self.members[members[0]].grouping {
            Grouping::Split(split) => split.clone(),
            Grouping::Expert(_) => {
                AxisSplit { by: GroupBy::Expert, axis: 0, count: 0, size: 1, runs: Vec::new() }
            }
        };
        let layers = by_layer.clone().map(|members| self.members[members[0]].layer).collect();
        self.sets.push(WeightSet { name, layers, members: by_layer.map(Into::into).collect(), naming });
    }

    pub fn is_comparison(&self) -> bool {
        matches!(self.source, MapSource::Comparison(_))
    }

    pub fn name_of(&self, item: usize) -> &str {
        match &self.source {
            MapSource::Model(checkpoint) => &checkpoint.entries[item].name,
            MapSource::Comparison(comparison) => comparison.pairs[item].name(),
        }
    }

    /// Returns the members that are not read yet, set by set and then layer by layer.
    fn unread(&self) -> Vec<&GroupMember> {
        let mut is_listed = vec![false; self.members.len()];
        let in_order = self.sets.iter().flat_map(|set| set.members.iter().flatten());
        let once_each = in_order.filter(|&&member| !std::mem::replace(&mut is_listed[member], true));
        once_each
            .map(|&member| &self.members[member])
            .filter(|member| member.figures.get().is_none())
            .collect()
    }

    /// Returns the bytes of the unread members in the models that `is_counted` accepts.
    fn unread_bytes(&self, is_counted: impl Fn(&Checkpoint) -> bool) -> u64 {
        let unread = self.unread();
        let total = |entries: &mut dyn Iterator<Item = &Entry>| {
            entries.map(|entry| entry.bytes).fold(0, u64::saturating_add)
        };
        match &self.source {
            MapSource::Model(model) if is_counted(model) => {
                total(&mut unread.iter().map(|member| &model.entries[member.item]))
            }
            MapSource::Model(_) => 0,
            MapSource::Comparison(comparison) => {
                let of_side = |side: usize| {
                    let sides =
                        unread.iter().filter_map(|member| comparison.pairs[member.item].sides[side].as_ref());
                    total(
                        &mut sides
                            .flat_map(|own| &own.entries)
                            .map(|&entry| &comparison.sides[side].entries[entry]),
                    )
                };
                (0..2)
                    .filter(|&side| is_counted(&comparison.sides[side]))
                    .map(of_side)
                    .fold(0, u64::saturating_add)
            }
        }
    }

    /// Returns the bytes that [`Self::fill`] would download.
    pub fn remote_bytes(&self) -> u64 {
        self.unread_bytes(Checkpoint::is_remote)
    }

    /// Reads the members that are not read yet.
    pub fn fill(&self, control: &Control) -> Result<()> {
        control.expect(self.unread_bytes(|_| true));
        self.unread().into_iter().par_bridge().try_for_each(|member| {
            let figures = control.attend(|| self.read(member, control)).about(self.name_of(member.item))?;
            _ = member.figures.set(figures);
            Ok(())
        })
    }

    fn read(&self, member: &GroupMember, control: &Control) -> Result<Vec<GroupFigures>> {
        match &self.source {
            MapSource::Model(checkpoint) => {
                let tensor = checkpoint.tensor(member.item)?;
                let figures = by_group(&tensor, None, &member.grouping, control);
                tensor.verify().and(figures)
            }
            MapSource::Comparison(comparison) => PairValues::of(comparison, member.item)
                .map_or(Ok(Vec::new()), |values| values.figures(control)),
        }
    }

    /// Returns the cells of a set, by layer and then by head or expert.
    pub fn cells(&self, set: usize) -> Vec<Vec<Option<GroupCell>>> {
        let of_layer = |members: &Vec<usize>| {
            let mut cells: Vec<Option<GroupCell>> = Vec::new();
            for member in members.iter().map(|&member| &self.members[member]) {
                let groups = member.grouping.groups();
                cells.resize(cells.len().max(groups.end as usize), None);
                for (place, group) in groups.enumerate() {
                    let own = member.figures.get().and_then(|figures| figures.get(place).copied());
                    let first =
                        GroupCell { item: member.item, position: group * member.stride, figures: own };
                    let merged = |cell: GroupCell| GroupCell {
                        figures: cell.figures.zip(own).map(|(a, b)| a.merge(b)),
                        ..cell
                    };
                    cells[group as usize] = Some(cells[group as usize].map_or(first, merged));
                }
            }
            cells
        };
        self.sets[set].members.iter().map(of_layer).collect()
    }
}
