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
    let is_number =
        |part: &str| part.bytes().all(|byte| byte.is_ascii_digit()) && part.parse::<u64>().is_ok();
    let mut start = 0;
    for part in name.split('.') {
        if is_number(part) {
            let rest = name[start + part.len()..].trim_start_matches('.').split('.');
            let role =
                rest.map(|part| if is_number(part) { "*" } else { part }).collect::<Vec<_>>().join(".");
            return (
                name[..start].trim_end_matches('.'),
                part.parse().ok(),
                if role.is_empty() { "weight".into() } else { role },
            );
        }
        start += part.len() + 1;
    }
    ("", None, name.into())
}

impl LayerMap {
    /// Items are numbered in the order of `names`.
    pub fn of<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        type Roles = HashMap<String, Vec<(u64, usize)>>;
        let names: Vec<_> = names.map(adapter::tree_name).collect();
        let mut found: HashMap<(bool, &str), Roles> = HashMap::default();
        for (item, name) in names.iter().enumerate() {
            let (stack, layer, role) = place(name);
            found
                .entry((layer.is_none(), stack))
                .or_default()
                .entry(role)
                .or_default()
                .push((layer.unwrap_or(0), item));
        }
        let mut found: Vec<_> = found.into_iter().collect();
        found.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(human::natural_order(a.1, b.1)));
        let mut map = Self::default();
        for (stack, ((is_loose, name), roles)) in found.into_iter().enumerate() {
            let mut layers: Vec<u64> =
                roles.values().flatten().map(|&(layer, _)| layer).filter(|_| !is_loose).collect();
            layers.sort_unstable();
            layers.dedup();
            let mut roles: Vec<_> = roles.into_iter().collect();
            roles.sort_by(|a, b| human::natural_order(&a.0, &b.0));
            for (name, items) in roles {
                let mut cells = BTreeMap::<usize, Vec<usize>>::new();
                for (layer, item) in items {
                    cells.entry(layers.partition_point(|&other| other < layer)).or_default().push(item);
                }
                map.roles.push(Role { stack, name, cells });
            }
            map.stacks.push(Stack { name: name.into(), layers });
        }
        map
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
