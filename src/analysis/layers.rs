//! Arranges tensor names by layer and by role, for the maps.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::adapter;
use crate::description::Place;
use crate::display::human;

/// Layers that are numbered together, such as an encoder's. Tensors outside any layer make a stack with no
/// layers.
pub struct Stack {
    pub name: String,
    pub layers: Vec<u64>,
}

pub struct Role {
    pub stack: usize,
    pub name: String,
    /// For each layer that has this role, by its place in the stack, the items there: several for experts.
    pub cells: BTreeMap<usize, Vec<usize>>,
}

#[derive(Default)]
pub struct LayerMap {
    pub stacks: Vec<Stack>,
    /// The roles, grouped by stack.
    pub roles: Vec<Role>,
}

/// For each role of one stack, its items with their layers.
type Members = HashMap<String, Vec<(Option<u64>, usize)>>;

impl LayerMap {
    /// Builds the map. Items are numbered in the order of `names`.
    pub fn of<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let names: Vec<_> = names.map(adapter::tree_name).collect();
        let mut layered: HashMap<&str, Members> = HashMap::default();
        let mut loose = Members::default();
        for (item, name) in names.iter().enumerate() {
            let place = Place::of(name);
            let (stack, layer, role) = (place.stack, place.layer, place.role());
            let members = if layer.is_some() { layered.entry(stack).or_default() } else { &mut loose };
            members.entry(role).or_default().push((layer, item));
        }
        let mut layered: Vec<_> = layered.into_iter().collect();
        layered.sort_by(|(a, _), (b, _)| human::natural_order(a, b));

        let mut map = Self::default();
        for (name, members) in layered {
            map.add_stack(name, members);
        }
        if !loose.is_empty() {
            map.add_stack("", loose);
        }
        map
    }

    /// Puts the stacks, and the roles in each, in the order of execution. `rank` gives an item's place in that order.
    pub fn in_order(mut self, rank: impl Fn(usize) -> usize) -> Self {
        let first_rank = |items: &Vec<usize>| items.iter().map(|&item| rank(item)).min().unwrap_or(0);
        let mut layer_starts: BTreeMap<(usize, usize), usize> = BTreeMap::new();
        for role in &self.roles {
            for (&layer, items) in &role.cells {
                let start = layer_starts.entry((role.stack, layer)).or_insert(usize::MAX);
                *start = first_rank(items).min(*start);
            }
        }
        let mut stacks: Vec<(usize, Stack)> = self.stacks.into_iter().enumerate().collect();
        stacks.sort_by_key(|(old, stack)| (stack.layers.is_empty(), layer_starts.get(&(*old, 0)).copied()));
        let new_places: HashMap<usize, usize> = stacks.iter().map(|(old, _)| *old).zip(0..).collect();
        // Layers of two kinds have different roles, so a role goes by its place within its last layer.
        self.roles.sort_by_cached_key(|role| {
            let last = role.cells.last_key_value();
            (
                new_places[&role.stack],
                last.map(|(&layer, items)| first_rank(items) - layer_starts[&(role.stack, layer)]),
            )
        });
        self.roles.iter_mut().for_each(|role| role.stack = new_places[&role.stack]);
        Self { stacks: stacks.into_iter().map(|(_, stack)| stack).collect(), roles: self.roles }
    }

    fn add_stack(&mut self, name: &str, members: Members) {
        let mut layers: Vec<u64> = members.values().flatten().filter_map(|&(layer, _)| layer).collect();
        layers.sort_unstable();
        layers.dedup();
        let mut roles: Vec<_> = members.into_iter().collect();
        roles.sort_by(|(a, _), (b, _)| human::natural_order(a, b));
        for (name, items) in roles {
            let mut cells = BTreeMap::<usize, Vec<usize>>::new();
            for (layer, item) in items {
                let place = layers.partition_point(|&other| Some(other) < layer);
                cells.entry(place).or_default().push(item);
            }
            self.roles.push(Role { stack: self.stacks.len(), name, cells });
        }
        self.stacks.push(Stack { name: name.into(), layers });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn experts_share_a_cell_and_stacks_stay_apart() {
        let map = LayerMap::of(
            ["enc.3.experts.0.up.weight", "enc.3.experts.1.up.weight", "dec.0.q.bias", "head.weight"]
                .into_iter(),
        );
        let roles: Vec<_> = map
            .roles
            .iter()
            .map(|role| (&*map.stacks[role.stack].name, &*role.name, role.cells[&0].clone()))
            .collect();
        assert_eq!(
            roles,
            [("dec", "q.bias", vec![2]), ("enc", "experts.*.up", vec![0, 1]), ("", "head", vec![3])]
        );
    }
}
