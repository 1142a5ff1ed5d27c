//! Makes safe file names from tensor names, which may contain any character.

use foldhash::{HashMap, HashSet};

const LONGEST: usize = 180;
const WINDOWS_DEVICES: [&str; 6] = ["con", "prn", "aux", "nul", "com", "lpt"];

/// Gives out names that stay inside their folder and differ even where case is ignored.
#[derive(Default)]
pub struct FileNames {
    taken: HashSet<String>,
    /// The last suffix tried for each stem, so that many clashes stay cheap.
    suffixes: HashMap<String, u64>,
}

impl FileNames {
    pub fn stem_for(&mut self, tensor: &str) -> String {
        let stem = safe_stem(tensor);
        let suffix = self.suffixes.entry(stem.to_lowercase()).or_insert(1);
        let mut distinct = stem.clone();
        while !self.taken.insert(distinct.to_lowercase()) {
            *suffix += 1;
            distinct = format!("{stem}~{suffix}");
        }
        distinct
    }
}

/// Returns `tensor` as a safe file stem. Only ASCII is kept, because file systems disagree about which other names are
/// equal.
fn safe_stem(tensor: &str) -> String {
    let safe = |(at, c): (usize, char)| {
        // A leading dot would hide the file, and a leading dash would make its name a flag.
        let is_kept = c.is_ascii_alphanumeric() || (at > 0 && matches!(c, '.' | '-'));
        if is_kept { c } else { '_' }
    };
    let stem: String = tensor.chars().take(LONGEST).enumerate().map(safe).collect();
    let first = stem.split('.').next().unwrap_or("").trim_end_matches(|c: char| c.is_ascii_digit());
    if stem.is_empty() || WINDOWS_DEVICES.contains(&&*first.to_lowercase()) {
        format!("_{stem}")
    } else {
        stem
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_safe_and_distinct() {
        let mut names = FileNames::default();
        let stems = ["a.w", "A.w", "../up", "-rf", "", "NUL.x", "a.w"].map(|name| names.stem_for(name));
        assert_eq!(stems, ["a.w", "A.w~2", "_._up", "_rf", "_", "_NUL.x", "a.w~3"]);
    }
}
