//! Arranges tensor names by layer and by role, for the maps.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::{adapter, human};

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
    /// Grouped by stack.
    pub roles: Vec<Role>,
}

/// The stack, layer and role in a name. Numbers after the layer's, such as an expert's, become `*`.
pub fn place(name: &str) -> (&str, Option<u64>, String) {
    let name = name.strip_suffix(".weight").unwrap_or(name);
    let mut start = 0;
    for part in name.split('.') {
        if let Some(layer) = number(part) {
            let stack = name[..start].trim_end_matches('.');
            let rest = name[start + part.len()..].trim_start_matches('.');
            return (stack, Some(layer), role_of(rest));
        }
        start += part.len() + 1;
    }
    ("", None, name.into())
}

fn number(part: &str) -> Option<u64> {
    // Parsing alone would take `+3` too.
    if part.bytes().all(|byte| byte.is_ascii_digit()) { part.parse().ok() } else { None }
}

fn role_of(after_layer: &str) -> String {
    if after_layer.is_empty() {
        return "weight".into();
    }
    let parts = after_layer.split('.').map(|part| if number(part).is_some() { "*" } else { part });
    parts.collect::<Vec<_>>().join(".")
}

/// For each role of one stack, its items with their layers.
type Members = HashMap<String, Vec<(Option<u64>, usize)>>;

impl LayerMap {
    /// Items are numbered in the order of `names`.
    pub fn of<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let names: Vec<_> = names.map(adapter::tree_name).collect();
        let mut layered: HashMap<&str, Members> = HashMap::default();
        let mut loose = Members::default();
        for (item, name) in names.iter().enumerate() {
            let (stack, layer, role) = place(name);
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
