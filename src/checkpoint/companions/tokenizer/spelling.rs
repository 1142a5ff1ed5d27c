//! From a token as a vocabulary stores it (`ĠParis`, `▁Paris`, `<0xE4>`) to the text that it stands for.

use std::borrow::Cow;
use std::fmt::Write;

use super::{TokenKind, key, model};
use crate::display::human;
use crate::format::Metadata;
use crate::format::metadata::Array;

/// SentencePiece's mark for a space.
pub const SPACE_MARK: &str = "▁";

/// The tokens that tell a spelling are among this many at the start of a vocabulary.
const NEAR_THE_START: usize = 1024;

/// The way in which a vocabulary writes its tokens.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Spelling {
    /// GPT-2's: a printable character for each byte, such as `Ġ` for a space.
    ByteLevel,
    /// SentencePiece's: `▁` for a space, and a token such as `<0x0A>` for a single byte.
    SpaceMarks,
}

impl Spelling {
    /// Returns the spelling of the vocabulary that `keys` hold. One with neither kind of mark reads the same in both.
    pub fn of(keys: &Metadata) -> Self {
        let Some(tokens) = keys.array(key::TOKENS) else { return Self::SpaceMarks };
        match keys.text(key::MODEL) {
            // A few GGUFs merge pairs over SentencePiece's spelling.
            Some(model::BYTE_PAIRS) if !has_byte_tokens(tokens) => Self::ByteLevel,
            Some(model::OTHER) => Self::guess(tokens),
            _ => Self::SpaceMarks,
        }
    }

    /// Returns the likely spelling of `tokens`, where nothing else is known of them.
    pub fn guess(tokens: &Array) -> Self {
        let marks_with_letter =
            tokens.texts().take(NEAR_THE_START).any(|token| token.starts_with("Ġ".as_bytes()));
        if marks_with_letter && !has_byte_tokens(tokens) { Self::ByteLevel } else { Self::SpaceMarks }
    }

    /// Returns whether every character of `token` is one that byte-level BPE has for a byte.
    pub fn is_byte_level(token: &str) -> bool {
        token.chars().all(|letter| byte_level_value(letter).is_some())
    }

    /// Appends the bytes that `token` stands for.
    pub fn append_bytes(self, token: &str, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        match self {
            Self::ByteLevel => {
                for letter in token.chars() {
                    let Some(byte) = byte_level_value(letter) else {
                        // It was added to the vocabulary as plain text.
                        bytes.truncate(start);
                        return bytes.extend(token.as_bytes());
                    };
                    bytes.push(byte);
                }
            }
            Self::SpaceMarks => match byte_of(token.as_bytes()) {
                Some(byte) => bytes.push(byte),
                None => {
                    for letter in token.chars().map(|letter| if letter == '▁' { ' ' } else { letter }) {
                        bytes.extend(letter.encode_utf8(&mut [0; 4]).as_bytes());
                    }
                }
            },
        }
    }

    /// Returns the bytes that a token of `kind` stands for. Control and user-defined tokens are stored as plain text.
    pub fn bytes(self, token: &str, kind: Option<TokenKind>) -> Cow<'_, [u8]> {
        if matches!(kind, Some(TokenKind::Control | TokenKind::UserDefined)) {
            return token.as_bytes().into();
        }
        let mut bytes = Vec::new();
        self.append_bytes(token, &mut bytes);
        bytes.into()
    }
}

fn has_byte_tokens(tokens: &Array) -> bool {
    tokens.texts().take(NEAR_THE_START).any(|token| byte_of(token).is_some())
}

/// Returns the byte of a token such as `<0x0A>`.
pub fn byte_of(token: &[u8]) -> Option<u8> {
    let &[b'<', b'0', b'x', high, low, b'>'] = token else { return None };
    let [high, low] = [high, low].map(|digit| char::from(digit).to_digit(16));
    Some((high? * 16 + low?) as u8)
}

/// Returns the byte that GPT-2 writes as `letter`. A printable byte is itself, and the others follow U+0100 in order.
fn byte_level_value(letter: char) -> Option<u8> {
    match u32::from(letter) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7f) as u8),
        0x143 => Some(0xad),
        _ => None,
    }
}

/// Formats `bytes` on one line, with escapes for control characters and `\xNN` for each byte of an incomplete
/// character.
pub fn readable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += &human::printable(chunk.valid());
        for byte in chunk.invalid() {
            _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}
