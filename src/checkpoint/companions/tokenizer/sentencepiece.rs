//! SentencePiece's model file: the few fields of its protocol buffer that make up the vocabulary.

use super::model;
use super::token_list::{Token, TokenKind, TokenList, Training, place};
use crate::error::{Result, bail};
use crate::format::LFS_POINTER;

const MODEL_PIECE: u64 = 1;
const MODEL_TRAINER: u64 = 2;
const MODEL_NORMALIZER: u64 = 3;
const TRAINER_ALGORITHM: u64 = 3;
const TRAINER_BYTE_FALLBACK: u64 = 35;
const NORMALIZER_NAME: u64 = 1;
const NORMALIZER_CHARSMAP: u64 = 2;
const PIECE_TEXT: u64 = 1;
const PIECE_SCORE: u64 = 2;
const PIECE_KIND: u64 = 3;

/// The tag of the first piece, with which every model starts.
const FIRST_BYTE: u8 = 0x0a;

enum WireValue<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    fn take(&mut self, count: u64) -> Result<&'a [u8]> {
        let Some((taken, rest)) = self.0.split_at_checked(count as usize) else { bail!("it is cut short") };
        self.0 = rest;
        Ok(taken)
    }

    fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1)?[0];
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        bail!("it is not a SentencePiece model")
    }

    /// The next field, with its number.
    fn field(&mut self) -> Result<Option<(u64, WireValue<'a>)>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        let field = match tag & 7 {
            0 => WireValue::Number(self.varint()?),
            1 => WireValue::Bytes(self.take(8)?),
            2 => {
                let length = self.varint()?;
                WireValue::Bytes(self.take(length)?)
            }
            5 => WireValue::Bytes(self.take(4)?),
            _ => bail!("it is not a SentencePiece model"),
        };
        Ok(Some((tag >> 3, field)))
    }

    fn find(mut self, wanted: u64) -> Result<Option<WireValue<'a>>> {
        while let Some((number, field)) = self.field()? {
            if number == wanted {
                return Ok(Some(field));
            }
        }
        Ok(None)
    }
}

/// `None` for another kind of file under this name, such as tiktoken's.
pub(super) fn parse(bytes: &[u8]) -> Result<Option<TokenList>> {
    if bytes.is_empty() || bytes.starts_with(LFS_POINTER.as_bytes()) {
        bail!("it is empty or a Git LFS pointer");
    }
    if bytes[0] != FIRST_BYTE {
        return Ok(None);
    }
    let mut message = Message(bytes);
    let mut tokens = Vec::new();
    let mut training = Training { normalizer: "identity".into(), ..Training::default() };
    while let Some(field) = message.field()? {
        match field {
            (MODEL_PIECE, WireValue::Bytes(bytes)) => {
                let id = tokens.len();
                let mut token = piece(Message(bytes))?;
                training.unusual_pieces.extend((token.kind != TokenKind::Normal).then_some((id, token.kind)));
                // As llama.cpp's converter has it, a piece is user-defined only if it is among the added tokens.
                if token.kind == TokenKind::UserDefined {
                    token.kind = TokenKind::Normal;
                }
                place(&mut tokens, id, token)?;
            }
            (MODEL_TRAINER, WireValue::Bytes(bytes)) => {
                training.algorithm = algorithm_name(Message(bytes))?;
                let fallback = Message(bytes).find(TRAINER_BYTE_FALLBACK)?;
                training.byte_fallback = matches!(fallback, Some(WireValue::Number(1)));
            }
            (MODEL_NORMALIZER, WireValue::Bytes(bytes)) => {
                if let Some(WireValue::Bytes(name)) = Message(bytes).find(NORMALIZER_NAME)? {
                    training.normalizer = String::from_utf8_lossy(name).into();
                }
                if let Some(WireValue::Bytes(charsmap)) = Message(bytes).find(NORMALIZER_CHARSMAP)? {
                    training.charsmap = charsmap.into();
                }
            }
            _ => {}
        }
    }
    // The record of its training follows the last piece.
    if training.algorithm.is_empty() {
        bail!("it is cut short");
    }
    let training = Some(training);
    Ok(Some(TokenList { has_scores: true, training, ..TokenList::new(model::SENTENCEPIECE, tokens) }))
}

fn algorithm_name(trainer: Message) -> Result<&'static str> {
    Ok(match trainer.find(TRAINER_ALGORITHM)? {
        Some(WireValue::Number(2)) => "bpe",
        Some(WireValue::Number(3)) => "word",
        Some(WireValue::Number(4)) => "char",
        _ => "unigram",
    })
}

fn piece(mut message: Message) -> Result<Token> {
    let mut token = Token::normal("");
    while let Some(field) = message.field()? {
        match field {
            (PIECE_TEXT, WireValue::Bytes(text)) => token.text = text.into(),
            (PIECE_SCORE, WireValue::Bytes(&[a, b, c, d])) => token.score = f32::from_le_bytes([a, b, c, d]),
            (PIECE_KIND, WireValue::Number(kind)) => {
                token.kind = TokenKind::from_id(kind).unwrap_or(TokenKind::Normal);
            }
            _ => {}
        }
    }
    Ok(token)
}
