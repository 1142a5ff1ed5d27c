//! The text of a dump, a piece at a time, so that it is never held whole.
//!
//! Bytes are copied before they are decoded: another program may be writing to the file.

use encoding_rs::Decoder;

use crate::error::Result;
use crate::source::Source;

/// Text that one thread parses at a time.
const PIECE_BYTES: usize = 96 << 10;

/// Whole lines, or a part of a very long one. Every line ends in `\n`.
pub(super) struct TextPiece {
    pub text: String,
    /// The number of its first line, from 1.
    pub line: usize,
}

pub(super) struct Pieces<'a> {
    source: &'a Source,
    /// Bytes that have been decoded.
    offset: u64,
    decoder: Decoder,
    /// Whether the decoded text ended in a carriage return, which a line feed may complete.
    is_after_return: bool,
    /// What is decoded and not yet handed out.
    pending: TextPiece,
}

impl<'a> Pieces<'a> {
    pub fn new(source: &'a Source) -> Self {
        // It heeds a byte-order mark, also that of UTF-16.
        let decoder = encoding_rs::UTF_8.new_decoder();
        Self {
            source,
            offset: 0,
            decoder,
            is_after_return: false,
            pending: TextPiece { text: String::new(), line: 1 },
        }
    }

    /// Decodes from the start until `is_enough` accepts the text, which may end within a line. Returns the text and
    /// whether it is the whole file.
    pub fn head(mut self, is_enough: impl Fn(&str) -> bool) -> Result<(String, bool)> {
        while !self.is_at_end() {
            if is_enough(&self.pending.text) {
                return Ok((self.pending.text, false));
            }
            self.decode_more()?;
        }
        Ok((self.pending.text, true))
    }

    /// Returns the next piece, or `None` at the end. A line longer than a piece may be cut at one of `separators`.
    pub fn next(&mut self, separators: Option<[u8; 2]>) -> Result<Option<TextPiece>> {
        while !self.is_at_end() {
            self.decode_more()?;
            let text = self.pending.text.as_bytes();
            if let Some(at) = memchr::memrchr(b'\n', text).or_else(|| last_cut(text, separators?)) {
                return Ok(Some(self.take(at + 1)));
            }
        }
        let rest = self.pending.text.len();
        Ok((rest > 0).then(|| self.take(rest)))
    }

    fn is_at_end(&self) -> bool {
        self.offset == self.source.size()
    }

    fn take(&mut self, len: usize) -> TextPiece {
        let text = self.pending.text.split_off(len);
        let line = self.pending.line + memchr::memchr_iter(b'\n', self.pending.text.as_bytes()).count();
        std::mem::replace(&mut self.pending, TextPiece { text, line })
    }

    /// Decodes more of the source. It reads at least as much as is pending, so that rescanning the pending text stays
    /// linear.
    fn decode_more(&mut self) -> Result<()> {
        let wanted = PIECE_BYTES.max(self.pending.text.len()) as u64;
        let range = self.offset..self.source.size().min(self.offset + wanted);
        self.offset = range.end;
        let bytes = self.source.copied(range)?;
        let is_last = self.is_at_end();
        let known = self.pending.text.len();
        let mut rest = &bytes[..];
        loop {
            // Only UTF-16 and invalid bytes grow, and then this goes round again.
            self.pending.text.reserve(rest.len() + 16);
            let (outcome, read, _) = self.decoder.decode_to_string(rest, &mut self.pending.text, is_last);
            rest = &rest[read..];
            if outcome == encoding_rs::CoderResult::InputEmpty {
                break;
            }
        }
        self.unify_line_ends(known);
        Ok(())
    }

    /// Converts `\r\n` and `\r` to `\n` in the pending text, from byte `start` on.
    fn unify_line_ends(&mut self, start: usize) {
        let text = &mut self.pending.text;
        if !self.is_after_return && memchr::memchr(b'\r', &text.as_bytes()[start..]).is_none() {
            return;
        }
        let fresh = text.split_off(start);
        for (at, part) in fresh.split('\r').enumerate() {
            if at > 0 {
                text.push('\n');
            }
            let follows_return = at > 0 || self.is_after_return;
            text.push_str(part.strip_prefix('\n').filter(|_| follows_return).unwrap_or(part));
        }
        self.is_after_return = fresh.ends_with('\r');
    }
}

/// Returns the last separator in `line` that stands between two numbers. A comment or quoted cells are never cut.
fn last_cut(line: &[u8], separators: [u8; 2]) -> Option<usize> {
    if memchr::memchr2(b'#', b'"', line).is_some() {
        return None;
    }
    let starts_number =
        |text: &[u8]| matches!(text.trim_ascii_start(), [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]);
    (1..line.len()).rfind(|&at| {
        separators.contains(&line[at]) && line[at - 1].is_ascii_digit() && starts_number(&line[at + 1..])
    })
}
