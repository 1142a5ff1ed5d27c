//! Changes one value in JSON text, and leaves every other byte as it was.
//!
//! Parsing and printing again would reformat the file, round its numbers and lose Python's `Infinity`. The
//! text is expected to have been parsed before: what is malformed is not found, and is never reported.

use std::ops::Range;

/// The path of the outermost object.
pub const ROOT: &[&str] = &[];

/// A member of an object, or an item of an array, whose key is then its position.
struct JsonMember {
    key: String,
    start: usize,
    value: Range<usize>,
}

/// Returns the text of the value at `path`.
pub fn get<'a>(text: &'a str, path: &[impl AsRef<str>]) -> Option<&'a str> {
    text.get(find(text, path)?)
}

/// Returns the keys of the object at `path`.
pub fn keys(text: &str, path: &[impl AsRef<str>]) -> Vec<String> {
    let members = find(text, path).map(|object| members(text, object.start)).unwrap_or_default();
    members.into_iter().map(|member| member.key).collect()
}

/// Sets the value at `path` to `json`, creating any missing objects. Returns false if a parent is not an object.
pub fn set(text: &mut String, path: &[impl AsRef<str>], json: &str) -> bool {
    if let Some(old) = find(text, path) {
        text.replace_range(old, json);
        return true;
    }
    let Some((key, parents)) = path.split_last() else { return false };
    let member = format!("{}: {json}", quoted(key.as_ref()));
    let Some(object) = find(text, parents).filter(|object| &text[object.clone()] != "null") else {
        return set(text, parents, &format!("{{{member}}}"));
    };
    if !text[object.clone()].starts_with('{') {
        return false;
    }
    match members(text, object.start).last() {
        Some(last) => {
            let indent = &text[text[..last.start].trim_end().len()..last.start];
            text.insert_str(last.value.end, &format!(",{indent}{member}"));
        }
        None => text.insert_str(object.start + 1, &member),
    }
    true
}

/// Removes the value at `path`, and every duplicate of its key. Returns false if there was none.
pub fn remove(text: &mut String, path: &[impl AsRef<str>]) -> bool {
    let Some((key, parents)) = path.split_last() else { return false };
    let mut was_there = false;
    while let Some(parent) = find(text, parents) {
        let Some(gone) = span_to_remove(text, parent.start, key.as_ref()) else { break };
        text.replace_range(gone, "");
        was_there = true;
        // In an array, the next item now has that position.
        if text[parent.start..].starts_with('[') {
            break;
        }
    }
    was_there
}

/// Returns the range to delete for the last member named `key`, in the object or array that starts at `opening`.
fn span_to_remove(text: &str, opening: usize, key: &str) -> Option<Range<usize>> {
    let members = members(text, opening);
    let at = members.iter().rposition(|member| member.key == key)?;
    // One comma goes with it.
    Some(match (members[..at].last(), members.get(at + 1)) {
        (_, Some(next)) => members[at].start..next.start,
        (Some(before), None) => before.value.end..members[at].value.end,
        (None, None) => opening + 1..members[at].value.end,
    })
}

/// Replaces each string under `path`, whether a key or a value, for which `new_text` returns a replacement.
pub fn replace_strings<'a>(
    text: &mut String,
    path: &[impl AsRef<str>],
    new_text: impl Fn(&str) -> Option<&'a str>,
) {
    let Some(within) = find(text, path) else { return };
    let mut changed = String::new();
    let mut at = within.start;
    while let Some(quote) = text[at..within.end].find('"') {
        let string = at + quote..string_end(text, at + quote).min(within.end);
        changed.push_str(&text[at..string.start]);
        let old = serde_json::from_str::<String>(&text[string.clone()]).ok();
        match old.and_then(|old| new_text(&old)) {
            Some(new) => changed.push_str(&quoted(new)),
            None => changed.push_str(&text[string.clone()]),
        }
        at = string.end;
    }
    text.replace_range(within.start..at, &changed);
}

pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Returns the range of the value at `path`. If a key is repeated, the last one is used, as in Python.
fn find(text: &str, path: &[impl AsRef<str>]) -> Option<Range<usize>> {
    let start = text.find('{')?;
    let mut found = start..value_end(text, start);
    for key in path {
        found = members(text, found.start).into_iter().rfind(|member| member.key == key.as_ref())?.value;
    }
    Some(found)
}

fn members(text: &str, opening: usize) -> Vec<JsonMember> {
    let skip_separators = |from: usize| {
        let is_separator = |c: char| c.is_ascii_whitespace() || c == ',' || c == ':';
        text.len() - text[from..].trim_start_matches(is_separator).len()
    };
    let is_object = text[opening..].starts_with('{');
    let mut members = Vec::new();
    if !is_object && !text[opening..].starts_with('[') {
        return members;
    }
    let mut start = skip_separators(opening + 1);
    while start < text.len() && !text[start..].starts_with(['}', ']']) {
        let (key, value_start) = if is_object {
            let key_end = value_end(text, start);
            (serde_json::from_str(&text[start..key_end]).unwrap_or_default(), skip_separators(key_end))
        } else {
            (members.len().to_string(), start)
        };
        let value = value_start..value_end(text, value_start);
        let next = skip_separators(value.end);
        members.push(JsonMember { key, start, value });
        start = next;
    }
    members
}

fn value_end(text: &str, start: usize) -> usize {
    let mut depth = 0;
    let mut at = start;
    while let Some(&byte) = text.as_bytes().get(at) {
        match byte {
            b'"' => at = string_end(text, at) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth > 0 => depth -= 1,
            b'}' | b']' | b',' | b':' if depth == 0 => return at,
            _ if depth == 0 && byte.is_ascii_whitespace() => return at,
            _ => {}
        }
        at += 1;
    }
    text.len()
}

fn string_end(text: &str, quote: usize) -> usize {
    let mut at = quote + 1;
    while let Some(&byte) = text.as_bytes().get(at) {
        match byte {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CONFIG: &str =
        "{\r\n  \"a\": [0.10, Infinity],\r\n  \"b\": {\"c\": \"}\\\"\"},\r\n  \"d\": null\r\n}";

    #[test]
    fn only_the_value_changes() {
        let mut text = CONFIG.to_string();
        assert_eq!(get(&text, &["a", "1"]), Some("Infinity"));
        assert!(set(&mut text, &["b", "c"], "1") && set(&mut text, &["d", "e"], "2"));
        assert!(set(&mut text, &["f"], "3") && !set(&mut text, &["f", "g"], "4"));
        assert_eq!(
            text,
            "{\r\n  \"a\": [0.10, Infinity],\r\n  \"b\": {\"c\": 1},\r\n  \"d\": {\"e\": 2},\r\n  \"f\": 3\r\n}"
        );
    }

    #[test]
    fn a_member_leaves_with_one_comma() {
        let mut text = CONFIG.to_string();
        assert!(remove(&mut text, &["a"]) && remove(&mut text, &["d"]) && remove(&mut text, &["b", "c"]));
        assert!(!remove(&mut text, &["a"]));
        assert_eq!(text, "{\r\n  \"b\": {}\r\n}");
    }

    #[test]
    fn a_repeated_key_leaves_twice_and_an_item_of_an_array_once() {
        let mut text = r#"{"a": 1, "b": [5, 6, 7], "a": 2}"#.to_string();
        assert!(remove(&mut text, &["a"]) && remove(&mut text, &["b", "0"]));
        assert_eq!(text, r#"{"b": [6, 7]}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn malformed_text_causes_no_panic(mut text in r#"\{("a"|[\[\]{}",: \\é1]){0,12}"#) {
            replace_strings(&mut text, &["a"], |_| Some("b"));
            remove(&mut text, &["a", "0"]);
            set(&mut text, &["a", "a"], "1");
        }
    }
}
