//! Decides whether a scan should read a file through its map or copy it piece by piece. The bytes are the same.
//!
//! The system caches a file in pieces of 4 KiB to 2 MiB, depending on its version, the file system and how the file
//! was written. Mapping small pieces costs more than copying them, and mapping large ones costs next to nothing. No
//! system call tells which a file has, so both ways are timed at a few places.

use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::ops::Range;
use std::time::{Duration, Instant};

/// The bytes that one page fault maps when the file is cached in small pieces.
const SPAN: u64 = 64 << 10;
const PLACES: u32 = 7;
/// On a smaller file, the timing would cost more than the choice can save.
const LEAST_SIZE: u64 = 16 << 20;
/// How many times faster than a copy a fault must be, since mapped bytes must still be fetched from memory and
/// unmapped.
const ADVANTAGE: u32 = 3;
/// A fault that takes longer than this is assumed to have read from the disk.
const LONGEST_CACHED_FAULT: Duration = Duration::from_micros(200);

/// Returns whether page faults in `map` are cheap compared with `copy`, which reads a range of the same file.
pub(super) fn is_low<T>(map: &[u8], copy: impl Fn(Range<u64>) -> T) -> bool {
    let size = map.len() as u64;
    if size < LEAST_SIZE {
        return false;
    }
    // Not the same places each time: a read from the disk leaves small pieces where it starts.
    let scatter = RandomState::new();
    let mut wins = 0;
    for place in 0..PLACES {
        let first = scatter.hash_one(place) % (size / (2 * SPAN)) * (2 * SPAN);
        let second = first + SPAN;
        // The first fault in a region also makes its page table, which a scan does only now and then.
        if time(|| map[first as usize]) > LONGEST_CACHED_FAULT {
            return false;
        }
        let faulting = time(|| map[second as usize]);
        let copying = time(|| copy(second..second + SPAN));
        wins += u32::from(faulting * ADVANTAGE < copying);
    }
    // In a file with pieces of both kinds, the map loses more on the small ones than it gains on the large.
    3 * wins > 2 * PLACES
}

fn time<T>(read: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    black_box(read());
    began.elapsed()
}
