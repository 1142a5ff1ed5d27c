//! Holds the byte ranges of a header's tensors against each other and against the file.

use std::ops::Range;

use super::{Code, Entry, Header, Problem};
use crate::human::{self, counted};

/// `data` runs from the first data byte to the end of the file; `padding` is the gap that may follow a tensor.
pub(super) fn check(header: &mut Header, data: Range<u64>, padding: u64) {
    let mut order: Vec<&Entry> = header.entries.iter().filter(|entry| entry.bytes > 0).collect();
    order.sort_unstable_by_key(|entry| (entry.offset, entry.bytes));
    let (mut end, mut furthest, mut unused) = (data.start, "", 0);
    for entry in order {
        if entry.offset < end {
            let shared = counted(entry.end().min(end) - entry.offset, "byte");
            header.problems.push(
                Problem::error(Code::Overlap, format!("shares {shared} with {furthest}")).of(&entry.name),
            );
        } else if entry.offset - end > padding {
            unused += entry.offset - end;
        }
        if entry.end() > end {
            (end, furthest) = (entry.end(), &entry.name);
        }
    }
    if unused > 0 {
        let message = format!(
            "no tensor uses {} between tensors, which strict loaders refuse",
            counted(unused, "byte")
        );
        header.problems.push(Problem::warning(Code::Gap, message));
    }
    if data.end.saturating_sub(end) > padding {
        let message =
            format!("the file goes on for {} after its last tensor", counted(data.end - end, "byte"));
        header.problems.push(Problem::warning(Code::TrailingBytes, message));
    }
    report_truncation(header, data.end, end);
}

fn report_truncation(header: &mut Header, size: u64, needed: u64) {
    let is_cut = |entry: &Entry| entry.bytes > 0 && entry.end() > size;
    let cut = || header.entries.iter().filter(|entry| is_cut(entry));
    let count = cut().count() as u64;
    if count == 0 {
        return;
    }
    let message = format!(
        "the file is cut short: {} of its {} are missing ({}), which spoils {}: {}. Download or copy it again",
        human::grouped(needed - size),
        counted(needed, "byte"),
        human::percent(needed - size, needed),
        counted(count, "tensor"),
        human::some_of(cut().map(|entry| &entry.name), 4),
    );
    header.problems.push(Problem { count: Some(count), ..Problem::error(Code::Truncated, message) });
    for entry in header.entries.iter_mut().filter(|entry| is_cut(entry) && entry.fault.is_none()) {
        let missing = human::grouped(entry.bytes.min(entry.end() - size));
        entry.spoil(
            Code::Truncated,
            format!(
                "the file is truncated: {missing} of this tensor's {} are missing",
                counted(entry.bytes, "byte")
            ),
        );
    }
}
