//! The faults of a chat template that a look at its tags makes certain.

use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::key;
use crate::error::{Result, bail};
use crate::format::{Code, Problem};

/// The statements that always have an end. `set` has one only in some forms, so it is not followed.
const BLOCKS: &[&str] = &["for", "if", "macro", "call", "filter", "block", "with", "generation"];

pub(super) fn problems(checkpoint: &Checkpoint) -> Vec<Problem> {
    let Ok(keys) = checkpoint.tokenizer() else { return Vec::new() };
    let mut problems = Vec::new();
    for (key, value) in keys.distinct().filter(|(key, _)| key.starts_with(key::TEMPLATE)) {
        if let Some(Err(fault)) = value.as_str().map(scan) {
            problems.push(Problem::warning(Code::BadConfig, format!("{key} cannot be parsed: {fault}")));
        }
    }
    problems
}

fn scan(template: &str) -> Result<()> {
    let line = |rest: &str| template[..template.len() - rest.len()].matches('\n').count() + 1;
    let mut open: Vec<(&str, &str)> = Vec::new();
    let mut rest = template;
    while let Some(start) = rest.find('{') {
        let tag = &rest[start..];
        let after = match tag.get(..2) {
            Some("{#") => tag[2..].split_once("#}").map(|(_, after)| after),
            Some("{{") => after_code(&tag[2..], "}}"),
            Some("{%") => after_code(&tag[2..], "%}"),
            _ => Some(&tag[1..]),
        };
        let Some(after) = after else { bail!("the `{}` on line {} is not closed", &tag[..2], line(tag)) };
        rest = after;
        let word = statement(tag);
        if word == "raw" {
            let mut tags = rest.match_indices("{%").map(|(start, _)| &rest[start..]);
            let Some(end) = tags.find(|tag| statement(tag) == "endraw") else {
                bail!("the `raw` on line {} has no `endraw`", line(tag));
            };
            rest = end;
        } else if BLOCKS.contains(&word) {
            open.push((word, tag));
        } else if let Some(ended) = word.strip_prefix("end").filter(|ended| BLOCKS.contains(ended)) {
            match open.pop() {
                Some((block, _)) if block == ended => {}
                Some((block, tag)) => bail!("the `{block}` on line {} has no `end{block}`", line(tag)),
                None => bail!("the `{word}` on line {} ends nothing", line(tag)),
            }
        }
    }
    match open.pop() {
        Some((block, tag)) => bail!("the `{block}` on line {} has no `end{block}`", line(tag)),
        None => Ok(()),
    }
}

/// The first word of `tag`, if that is a statement.
fn statement(tag: &str) -> &str {
    let code = tag.strip_prefix("{%").unwrap_or_default().trim_start_matches(['-', '+']).trim_start();
    code.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap_or_default()
}

/// What follows the first `close` that is in no string and no dictionary.
fn after_code<'a>(code: &'a str, close: &str) -> Option<&'a str> {
    let mut quote = None;
    let mut depth = 0_usize;
    let mut letters = code.char_indices();
    while let Some((at, letter)) = letters.next() {
        match (quote, letter) {
            (Some(_), '\\') => _ = letters.next(),
            (Some(opening), _) if letter == opening => quote = None,
            (Some(_), _) => {}
            (None, _) if depth == 0 && code[at..].starts_with(close) => {
                return Some(&code[at + close.len()..]);
            }
            (None, '\'' | '"') => quote = Some(letter),
            (None, '{') => depth += 1,
            (None, '}') => depth = depth.checked_sub(1)?,
            (None, _) => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::scan;

    #[test]
    fn tags_in_strings_comments_and_raw_text_are_no_tags() {
        for template in [
            r#"{%- for m in x -%}{{ '}}{% if' ~ "\"{{" }}{ é}{%+ endfor %}"#,
            "{# {% if #}{% raw %}{{ {% for %}{% endraw %}{{ {'a': {'b': 1}} }}{",
            "{% set x %}a{% endset %}{% set y = 1 if x else 2 %}",
        ] {
            assert_eq!(scan(template), Ok(()), "{template}");
        }
    }

    #[test]
    fn a_fault_is_given_with_its_line() {
        let fault = |template| scan(template).unwrap_err().to_string();
        assert_eq!(fault("a\n{{ b } {{ c }}"), "the `{{` on line 2 is not closed");
        assert_eq!(fault("{% for a in b %}\n{% if a %}{% endfor %}"), "the `if` on line 2 has no `endif`");
        assert_eq!(fault("{% for a in b %}"), "the `for` on line 1 has no `endfor`");
        assert_eq!(fault("{% endif %}"), "the `endif` on line 1 ends nothing");
    }
}
