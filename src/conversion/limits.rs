//! The settings of a model that its GGUF does not hold, since llama.cpp has them built in.

use foldhash::HashSet;

use super::deviation::Deviation;
use super::folder::SourceFolder;
use super::keys::Keys;
use super::rope::Rope;
use crate::atlas::converter::{Conversion, KeyScope, PROJECTOR};

#[derive(Default)]
pub(super) struct Dropped {
    pub deviations: Vec<Deviation>,
    /// The settings that are not at their usual values, and of which it is not known what llama.cpp does.
    pub unknown: Vec<String>,
}

/// What is lost of `folder` in a GGUF with these `keys`.
pub(super) fn dropped(folder: &SourceFolder, conversion: &Conversion, keys: &Keys) -> Dropped {
    let scope = KeyScope::new(&folder.settings);
    let mut dropped = Dropped::default();
    for limit in &conversion.limits {
        match (limit.own.value(&scope), limit.built_in.value(&scope)) {
            (Some(own), Some(built_in)) if own == built_in => {}
            (Some(own), Some(built_in)) if own.is_number() && own.as_f64() == built_in.as_f64() => {}
            (Some(own), Some(built_in)) => {
                dropped.deviations.push(Deviation {
                    setting: limit.setting,
                    own,
                    built_in,
                    is_fatal: limit.is_fatal,
                });
            }
            _ => dropped.unknown.push(limit.setting.into()),
        }
    }
    let is_projector = conversion.architecture == PROJECTOR;
    let rope = Rope::of(&folder.settings);
    if !conversion.cast_types.is_empty() {
        dropped.deviations.extend(rope.lost_kind(conversion, keys).into_iter().chain(rope.unusual_yarn()));
    } else if !is_projector && rope.lost_kind(conversion, keys).is_some() {
        // Some converters fold a scaling into other keys.
        dropped.unknown.push("rope_type".into());
    }
    let accounted = accounted_for(conversion);
    let is_accounted = |name: &str| {
        let (outer, last) = name.rsplit_once('.').unwrap_or_default();
        let is_of_main_rope = ["rope_parameters", "rope_parameters.full_attention"].contains(&outer);
        let mut starts = name.match_indices('.').map(|(end, _)| &name[..end]).chain([name]);
        starts.any(|start| accounted.contains(start))
            || is_of_main_rope && rope.known_parameters().contains(&last)
    };
    dropped.unknown.extend(folder.unusual_settings(is_projector, &|name| !is_accounted(name)));
    dropped
}

/// The settings that go into a key, a layout or a limit.
fn accounted_for(conversion: &Conversion) -> HashSet<String> {
    let of_keys = conversion.keys.iter().map(|key| key.formula);
    let of_layouts = conversion.rules.iter().flat_map(|rule| [Some(rule.steps), rule.layer]).flatten();
    let of_limits = conversion.limits.iter().map(|limit| limit.own);
    let formulas = of_keys.chain(of_layouts).chain(of_limits).filter(|formula| !formula.is_empty());
    let covered = conversion.covered.iter().map(|&name| name.into());
    formulas.flat_map(|formula| formula.settings()).chain(covered).collect()
}
