//! Fits the names of tensors into narrow columns, so that they can still be told apart.

use foldhash::HashMap;
use unicode_width::UnicodeWidthStr;

use crate::display::human;

/// Parts that nearly every name of a model has, and so say the least.
const COMMON_PARTS: [&str; 12] = [
    "weight",
    "model",
    "base_model",
    "transformer",
    "language_model",
    "diffusion_model",
    "module",
    "state_dict",
    "default",
    "layers",
    "layer",
    "blocks",
];

/// Shortens `name` to at most `width` columns. The numbers of its layer and expert are the last to go.
pub fn fitted(name: &str, width: usize) -> String {
    fitted_without(name, width, 0)
}

/// Returns how many of [`COMMON_PARTS`] have to go for `name` to fit in `width` columns.
fn parts_to_drop(name: &str, width: usize) -> usize {
    let name = human::shorten(name, 400);
    let mut excess = name.width().saturating_sub(width);
    let is_still_wide = |common: &&&str| {
        let is_wide = excess > 0;
        excess = excess
            .saturating_sub(name.split('.').filter(|part| part == *common).count() * (common.len() + 1));
        is_wide
    };
    COMMON_PARTS.iter().take_while(is_still_wide).count()
}

/// Like [`fitted`], but the first `dropped` of [`COMMON_PARTS`] go even where there is room for them.
fn fitted_without(name: &str, width: usize, dropped: usize) -> String {
    let name = human::printable(name);
    if name.width() <= width && dropped == 0 {
        return name.into();
    }
    let mut parts: Vec<String> = human::shorten(&name, 400).split('.').map(Into::into).collect();
    let is_fitting = |parts: &[String]| parts.iter().map(|part| part.width() + 1).sum::<usize>() <= width + 1;
    // A number needs no word before it to be read as a layer's.
    for (place, common) in COMMON_PARTS.into_iter().enumerate() {
        while (place < dropped || !is_fitting(&parts))
            && parts.len() > 1
            && let Some(at) = parts.iter().rposition(|part| part == common)
        {
            parts.remove(at);
        }
    }
    while !is_fitting(&parts)
        && let Some(at) = part_to_cut(&parts)
    {
        parts[at] = human::truncate(&parts[at], parts[at].width() - 1).into();
    }
    human::shorten(&parts.join("."), width).into()
}

/// Returns the index of the word to shorten next: the longest one before the last, which says the most. Numbers, and
/// words already down to two columns, are left alone.
fn part_to_cut(parts: &[String]) -> Option<usize> {
    let is_word =
        |at: &usize| parts[*at].width() > 2 && !parts[*at].bytes().all(|byte| byte.is_ascii_digit());
    // `bias` says nothing without the word before it.
    let kept = if parts.last().is_some_and(|last| last.len() <= "weight".len()) { 2 } else { 1 };
    let is_cut_already = |at: usize| parts[at].ends_with('…');
    let words = (0..parts.len().saturating_sub(kept)).rev().filter(is_word);
    words.max_by_key(|&at| (parts[at].width(), is_cut_already(at)))
}

/// Returns each name fitted to its width. Different names that would look the same show where they differ instead.
pub fn distinctly<'a>(names: impl Iterator<Item = (&'a str, usize)>) -> Vec<String> {
    let names: Vec<(&str, usize)> = names.collect();
    // All names lose the same parts, so that they line up.
    let dropped = names.iter().map(|&(name, width)| parts_to_drop(name, width)).max().unwrap_or(0);
    let mut shown: Vec<String> =
        names.iter().map(|&(name, width)| fitted_without(name, width, dropped)).collect();
    let mut alike: HashMap<String, Vec<usize>> = HashMap::default();
    for (at, text) in shown.iter().enumerate() {
        alike.entry(text.clone()).or_default().push(at);
    }
    for group in alike.into_values() {
        for &at in &group {
            let (name, width) = names[at];
            let others = group.iter().map(|&other| names[other].0).filter(|&other| other != name);
            let differences: Vec<usize> = others.map(|other| first_difference(name, other)).collect();
            if !differences.is_empty() {
                shown[at] = around(name, differences, width);
            }
        }
    }
    shown
}

/// Returns the index of the first character in which `a` and `b` differ.
fn first_difference(a: &str, b: &str) -> usize {
    a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count()
}

/// Returns the characters of `name` at `places`, with as many of their neighbours as fit in `width`.
fn around(name: &str, mut places: Vec<usize>, width: usize) -> String {
    places.sort_unstable();
    places.dedup();
    let distance = |at: usize| places.iter().map(|place| place.abs_diff(at)).min().unwrap_or(usize::MAX);
    // A name may be megabytes long, so it is walked once, and not for every margin that is tried.
    let near: Vec<(usize, char)> = name
        .chars()
        .enumerate()
        .map(|(at, c)| (distance(at), c))
        .filter(|&(away, _)| away <= width)
        .collect();
    let with_margin = |margin: usize| {
        let mut text = String::new();
        for &(away, c) in &near {
            if away <= margin {
                text.push(c);
            } else if !text.ends_with('…') {
                text.push('…');
            }
        }
        human::printable(&text).into_owned()
    };
    let fitting = (0..width).rev().map(with_margin).find(|text| text.width() <= width);
    fitting.unwrap_or_else(|| human::shorten(&with_margin(0), width).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_loses_what_says_least_and_keeps_its_numbers() {
        let name = "model.layers.17.mlp.experts.203.gate_proj.weight";
        assert_eq!(fitted(name, 42), "model.layers.17.mlp.experts.203.gate_proj");
        assert_eq!(fitted(name, 30), "17.mlp.experts.203.gate_proj");
        assert_eq!(fitted(name, 23), "17.mlp.e….203.gate_proj");
        assert!((0..60).all(|width| fitted(name, width).width() <= width));
    }

    #[test]
    fn different_names_never_look_alike() {
        let names = [
            "a.very_long_first_word_x_that_goes_on.b",
            "a.very_long_first_word_y_that_goes_on.b",
            "enc.norm.weight",
            "enc.norm",
        ];
        for width in 8..40 {
            let shown = distinctly(names.iter().map(|&name| (name, width)));
            assert_eq!(shown.iter().collect::<foldhash::HashSet<_>>().len(), names.len(), "{shown:?}");
            assert!(shown.iter().all(|text| text.width() <= width), "{shown:?}");
        }
    }
}
