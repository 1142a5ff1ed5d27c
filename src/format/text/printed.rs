//! Arrays as Python prints them and as JSON holds them: the brackets give the shape, and line ends mean nothing.

use crate::limits;
use crate::shape::Shape;

const STARTS: [&str; 3] = ["tensor([", "array([", "Parameter containing:"];

/// An array with each of its innermost lists on one line.
pub(super) struct Rows {
    pub text: String,
    /// All dimensions but the last.
    pub outer: Shape,
}

/// Returns whether `head` starts an array that has to be seen whole.
pub(super) fn starts_array(head: &str) -> bool {
    let head = head.trim_start();
    let is_nested = head.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('['));
    is_nested || has_class(head)
}

fn has_class(text: &str) -> bool {
    STARTS.iter().any(|start| text.starts_with(start))
}

/// Returns `text` from its first bracket to its last, if it is an array and nothing else.
pub(super) fn brackets(text: &str) -> Option<&str> {
    let text = text.trim();
    if has_class(text) {
        return text.get(text.find('[')?..=text.rfind(']')?);
    }
    (text.starts_with('[') && text.ends_with(']')).then_some(text)
}

/// Rewrites `array` with one innermost list on each line. Returns `None` for a flat list on one line, or uneven
/// nesting.
pub(super) fn rows(array: &str) -> Option<Rows> {
    let rank = array.chars().filter(|c| !c.is_whitespace()).take_while(|&c| c == '[').count();
    if !(1..=limits::RANK).contains(&rank) || rank == 1 && !array.contains('\n') {
        return None;
    }
    let mut rows = Rows { text: String::with_capacity(array.len()), outer: vec![0; rank - 1].into() };
    // How many lists each open list has held so far.
    let mut open: Vec<u64> = Vec::new();
    let mut is_closed = false;
    // Line breaks are put back before the next row, so that an error names the line on which its row starts.
    let mut line_ends = 0;
    for c in array.chars() {
        let is_in_row = open.len() == rank;
        line_ends += usize::from(c == '\n');
        match c {
            '[' if is_in_row || is_closed => return None,
            '[' => {
                if let Some(lists) = open.last_mut() {
                    *lists += 1;
                }
                open.push(0);
                if open.len() == rank {
                    let least = usize::from(!rows.text.is_empty());
                    rows.text += &"\n".repeat(std::mem::take(&mut line_ends).max(least));
                    rows.text.push('[');
                }
            }
            ']' => {
                let lists = open.pop()?;
                is_closed = open.is_empty();
                match rows.outer.get_mut(open.len()) {
                    Some(size) if *size == 0 || *size == lists => *size = lists,
                    Some(_) => return None,
                    None => rows.text.push(']'),
                }
            }
            '\n' if is_in_row => rows.text.push(' '),
            _ if is_in_row => rows.text.push(c),
            _ if c == ',' || c.is_whitespace() => {}
            _ => return None,
        }
    }
    is_closed.then_some(rows)
}
