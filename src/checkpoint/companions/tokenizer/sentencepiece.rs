//! SentencePiece's model file: the few fields of its protocol buffer that make up the vocabulary.

use super::model;
use super::token_list::{Token, TokenKind, TokenList, Training, place};
use crate::error::{Result, bail};
use crate::format::LFS_POINTER;
use crate::format::protobuf::{Message, WireValue};
use crate::source::Source;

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

/// Parses a SentencePiece model. Returns `None` for another kind of file under the same name, such as tiktoken's.
pub(super) fn parse(source: &Source) -> Result<Option<TokenList>> {
    let bytes = source.head(LFS_POINTER.len() as u64)?;
    if bytes.is_empty() || bytes.starts_with(LFS_POINTER.as_bytes()) {
        bail!("it is empty or a Git LFS pointer");
    }
    if bytes[0] != FIRST_BYTE {
        return Ok(None);
    }
    let mut message = Message::whole(source).reader();
    let mut tokens = Vec::new();
    let mut training = Training { normalizer: "identity".into(), ..Training::default() };
    while let Some(field) = message.field()? {
        match field {
            (MODEL_PIECE, WireValue::Bytes(bytes)) => {
                let id = tokens.len();
                let mut token = piece(&bytes)?;
                training.unusual_pieces.extend((token.kind != TokenKind::Normal).then_some((id, token.kind)));
                // As llama.cpp's converter has it, a piece is user-defined only if it is among the added tokens.
                if token.kind == TokenKind::UserDefined {
                    token.kind = TokenKind::Normal;
                }
                place(&mut tokens, id, token)?;
            }
            (MODEL_TRAINER, WireValue::Bytes(bytes)) => {
                training.algorithm = algorithm_name(&bytes)?;
                let fallback = bytes.find(TRAINER_BYTE_FALLBACK)?;
                training.byte_fallback = matches!(fallback, Some(WireValue::Number(1)));
            }
            (MODEL_NORMALIZER, WireValue::Bytes(bytes)) => {
                if let Some(WireValue::Bytes(name)) = bytes.find(NORMALIZER_NAME)? {
                    training.normalizer = name.text()?;
                }
                if let Some(WireValue::Bytes(charsmap)) = bytes.find(NORMALIZER_CHARSMAP)? {
                    training.charsmap = charsmap.bytes()?.into();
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

fn algorithm_name(trainer: &Message) -> Result<&'static str> {
    Ok(match trainer.find(TRAINER_ALGORITHM)? {
        Some(WireValue::Number(2)) => "bpe",
        Some(WireValue::Number(3)) => "word",
        Some(WireValue::Number(4)) => "char",
        _ => "unigram",
    })
}

fn piece(piece: &Message) -> Result<Token> {
    let mut message = piece.reader();
    let mut token = Token::normal("");
    while let Some(field) = message.field()? {
        match field {
            (PIECE_TEXT, WireValue::Bytes(text)) => token.text = text.bytes()?[..].into(),
            (PIECE_SCORE, WireValue::Fixed(score)) => {
                token.score = score.bytes()?.first_chunk().map_or(0.0, |&bytes| f32::from_le_bytes(bytes));
            }
            (PIECE_KIND, WireValue::Number(kind)) => {
                token.kind = TokenKind::from_id(kind).unwrap_or(TokenKind::Normal);
            }
            _ => {}
        }
    }
    Ok(token)
}
