//! The parts of a Jinja template, for highlighting it and for rewriting some of its statements.

use std::ops::Range;

#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "and", "else", "false", "False", "if", "in", "is", "none", "None", "not", "or", "true", "True",
];

/// The syntactic class of a range of a template.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Syntax {
    /// Literal text, which is copied to the output.
    Text,
    Comment,
    /// The start or end of a tag, such as `{%-`.
    Delimiter,
    Keyword,
    String,
    /// Anything else within a tag.
    Code,
}

/// A `{% … %}` or `{{ … }}`.
pub(super) struct Tag {
    /// What is between the delimiters.
    pub code: Range<usize>,
    pub is_statement: bool,
}

/// Splits all of `source` into classified byte ranges, in order. This also works on a template that cannot be parsed.
pub fn highlight(source: &str) -> Vec<(Range<usize>, Syntax)> {
    Lexer::run(source).parts
}

pub(super) fn tags(source: &str) -> Vec<Tag> {
    Lexer::run(source).tags
}

#[derive(Default)]
struct Lexer<'a> {
    source: &'a str,
    at: usize,
    parts: Vec<(Range<usize>, Syntax)>,
    tags: Vec<Tag>,
}

impl<'a> Lexer<'a> {
    fn run(source: &'a str) -> Self {
        let mut lexer = Self { source, ..Self::default() };
        let mut is_raw = false;
        while lexer.at < source.len() {
            let rest = lexer.rest();
            let opens = |&start: &usize| match rest.get(start..start + 2) {
                Some("{%") if is_raw => {
                    first_word(rest[start + 2..].trim_start_matches(['-', '+'])) == "endraw"
                }
                Some("{%" | "{{" | "{#") => !is_raw,
                _ => false,
            };
            let start = rest.match_indices('{').map(|(start, _)| start).find(opens);
            lexer.take(start.unwrap_or(rest.len()), Syntax::Text);
            if lexer.rest().starts_with("{#") {
                let end = lexer.rest()[2..].find("#}").map_or(lexer.rest().len(), |end| end + 4);
                lexer.take(end, Syntax::Comment);
            } else if start.is_some() {
                let tag = lexer.tag();
                is_raw = tag.is_statement && source[tag.code.clone()].trim() == "raw";
                lexer.tags.push(tag);
            }
        }
        lexer
    }

    fn rest(&self) -> &'a str {
        &self.source[self.at..]
    }

    fn take(&mut self, length: usize, syntax: Syntax) {
        let end = self.at + length;
        match self.parts.last_mut() {
            _ if length == 0 => {}
            Some((range, last)) if *last == syntax => range.end = end,
            _ => self.parts.push((self.at..end, syntax)),
        }
        self.at = end;
    }

    fn tag(&mut self) -> Tag {
        let is_statement = self.rest().starts_with("{%");
        let close = if is_statement { "%}" } else { "}}" };
        self.take(2 + usize::from(self.rest()[2..].starts_with(['-', '+'])), Syntax::Delimiter);
        let start = self.at;
        let mut open_braces = 0_usize;
        let mut is_first_word = is_statement;
        while let Some(letter) = self.rest().chars().next() {
            let sign = usize::from(matches!(letter, '-' | '+'));
            if open_braces == 0 && self.rest()[sign..].starts_with(close) {
                let code = start..self.at;
                self.take(sign + close.len(), Syntax::Delimiter);
                return Tag { code, is_statement };
            }
            if is_in_word(letter) {
                let word = first_word(self.rest());
                let is_keyword = std::mem::take(&mut is_first_word) || KEYWORDS.contains(&word);
                self.take(word.len(), if is_keyword { Syntax::Keyword } else { Syntax::Code });
            } else if matches!(letter, '"' | '\'') {
                self.take(string_length(self.rest(), letter), Syntax::String);
            } else {
                open_braces =
                    (open_braces + usize::from(letter == '{')).saturating_sub(usize::from(letter == '}'));
                self.take(letter.len_utf8(), Syntax::Code);
            }
        }
        Tag { code: start..self.at, is_statement }
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The name with which `code` starts, after any white space.
pub(super) fn first_word(code: &str) -> &str {
    code.trim_start().split(|letter| !is_in_word(letter)).next().unwrap_or_default()
}

/// The length of the string with which `code` starts, with its quotation marks.
fn string_length(code: &str, quote: char) -> usize {
    let mut letters = code.char_indices().skip(1);
    while let Some((at, letter)) = letters.next() {
        if letter == quote {
            return at + 1;
        } else if letter == '\\' {
            letters.next();
        }
    }
    code.len()
}
