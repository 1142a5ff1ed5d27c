//! Checks the byte ranges of a header's tensors against each other and against the size of the file.

use std::ops::Range;

use super::{Code, Entry, Header, Problem};
use crate::display::human::{self, counted};

/// Reports overlaps, gaps, trailing bytes and truncation. `data` runs from the first data byte to the end of the
/// file, and `padding` is the largest gap that may follow a tensor.
pub(super) fn check(header: &mut Header, data: Range<u64>, padding: u64) {
    let mut order: Vec<&Entry> = header.entries.iter().filter(|entry| entry.bytes > 0).collect();
    order.sort_unstable_by_key(|entry| (entry.offset, entry.bytes));
    let mut end = data.start;
    let mut furthest = "";
    let mut unused = 0;
    for entry in order {
        if entry.offset < end {
            let shared = counted(entry.end().min(end) - entry.offset, "byte");
            let message = format!("shares {shared} with {}", super::quotable(furthest));
            header.problems.push(Problem::error(Code::Overlap, message).of(&entry.name));
        } else if entry.offset - end > padding {
            unused += entry.offset - end;
        }
        if entry.end() > end {
            end = entry.end();
            furthest = &entry.name;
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

/// Reports a file of `size` bytes as truncated if its header needs more, and marks the affected tensors.
pub(super) fn report_truncation(header: &mut Header, size: u64, needed: u64) {
    if needed <= size || !header.entries.iter().any(|entry| entry.lies_past(size)) {
        return;
    }
    let what = format!(
        "the file is cut short: {} of its {} are missing ({})",
        human::grouped(needed - size),
        counted(needed, "byte"),
        human::percent(needed - size, needed),
    );
    report_cut(header, size, &what);
}

/// Reports a truncated archive. It has lost its directory, so its full size is unknown.
pub(super) fn report_cut_archive(header: &mut Header, size: u64) {
    let what =
        format!("the archive has no directory at its end: it is cut short after {}", counted(size, "byte"));
    report_cut(header, size, &what);
}

fn report_cut(header: &mut Header, size: u64, what: &str) {
    let cut = || header.entries.iter().filter(|entry| entry.lies_past(size));
    let count = cut().count() as u64;
    let spoiled = match count {
        0 => String::new(),
        _ => {
            let names = human::some_of(cut().map(|entry| super::quotable(&entry.name)), 4);
            format!(", which spoils {}: {names}", counted(count, "tensor"))
        }
    };
    let message = format!("{what}{spoiled}. Download or copy it again");
    header.problems.push(Problem { count: Some(count), ..Problem::error(Code::Truncated, message) });

    for entry in header.entries.iter_mut().filter(|entry| entry.lies_past(size) && entry.fault.is_none()) {
        let missing = human::grouped(entry.bytes.min(entry.end() - size));
        let bytes = counted(entry.bytes, "byte");
        entry.spoil(
            Code::Truncated,
            format!("the file is truncated: {missing} of this tensor's {bytes} are missing"),
        );
    }
}
