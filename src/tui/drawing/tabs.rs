//! Fits a row of tabs into a width.

use unicode_width::UnicodeWidthStr;

/// Returns a label for each of `names`, all within `room` columns if that can be done.
///
/// The tabs first move closer together. Then those farthest from the `current` one are shortened, and keep their keys.
pub fn labels(names: &[&str], current: Option<usize>, room: usize) -> Vec<String> {
    let label = |(place, name), gap| {
        if current == Some(place) { format!(" {name} ") } else { format!(" {name}{gap}") }
    };
    let with_gap = |gap| names.iter().enumerate().map(|tab| label(tab, gap)).collect::<Vec<_>>();
    let width = |labels: &[String]| labels.iter().map(|label| label.width()).sum::<usize>();
    let roomy = with_gap(" ");
    if width(&roomy) <= room {
        return roomy;
    }
    let mut labels = with_gap("");
    let mut others: Vec<usize> = (0..names.len()).filter(|&place| current != Some(place)).collect();
    others.sort_by_key(|place| place.abs_diff(current.unwrap_or(0)));
    for shorten in [abbreviated, key_alone] {
        for &farthest in others.iter().rev() {
            // One column is kept, so that the last tab does not touch the corner of its pane.
            if width(&labels) >= room {
                labels[farthest] = format!(" {}", shorten(names[farthest]));
            }
        }
    }
    if let Some(last) = labels.last_mut().filter(|last| !last.ends_with(' ')) {
        last.push(' ');
    }
    labels
}

/// Returns `3 Met` for the screen `3 Metadata`. Any other tab is shortened at once by [`key_alone`].
fn abbreviated(name: &str) -> &str {
    if name.starts_with(|first: char| first.is_ascii_digit()) {
        name.get(..5).unwrap_or(name)
    } else {
        key_alone(name)
    }
}

/// Returns the key that `name` starts with. A tab without one becomes a dot, which can still be clicked.
fn key_alone(name: &str) -> &str {
    name.split_once(' ').map(|(key, _)| key).filter(|key| key.len() == 1).unwrap_or("·")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_farthest_tabs_lose_their_names_and_keep_their_keys() {
        let row = |names: &[&str], room| super::labels(names, Some(0), room).concat();
        assert_eq!(row(&["1 Tensors", "2 Model", "3 Metadata"], 40), " 1 Tensors  2 Model  3 Metadata ");
        assert_eq!(row(&["1 Tensors", "2 Model", "3 Metadata"], 26), " 1 Tensors  2 Model 3 Met ");
        assert_eq!(row(&["1 Tensors", "2 Model", "3 Metadata"], 20), " 1 Tensors  2 Mod 3 ");
        assert_eq!(row(&["Overview", "Values", "Heatmap"], 20), " Overview  Values · ");
    }
}
