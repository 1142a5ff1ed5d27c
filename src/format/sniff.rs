//! Tells what a file is from its first bytes, and says what to do about those that are no checkpoint.

use super::{Format, LFS_POINTER, imatrix, npy, onnx, pytorch, unsupported, zip};
use crate::error::{Result, bail};
use crate::source::Source;

pub enum Content {
    Tensors(Format),
    /// Perhaps a shard index.
    Json,
}

const SNIFFED_BYTES: u64 = 4096;
const TAR_MAGIC_AT: usize = 257;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const OLD_GGML: &str = "in a GGML format older than GGUF, which is not read here. If it is a LLaMA model, \
    llama.cpp's convert_llama_ggml_to_gguf.py converts it";
const WHISPER: &str = "a model in whisper.cpp's own format, which is not read here. Open the PyTorch or \
    safetensors model that it was made from";
/// The second setting in the header of every Whisper model. Other GGML files have their width there.
const WHISPER_AUDIO_CONTEXT: u32 = 1500;

const FOREIGN: &[(&[u8], &str)] = &[
    (
        LFS_POINTER.as_bytes(),
        "a Git LFS pointer, not the model. Run `git lfs pull`, or download the file itself",
    ),
    (b"lmgg", OLD_GGML),
    (b"fmgg", OLD_GGML),
    (b"tjgg", OLD_GGML),
    (b"\x1f\x8b", "compressed with gzip. Decompress it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd. Decompress it first"),
    (
        b"<",
        "an HTML or XML page, not the model: the download saved a web page. Use the link to the file itself",
    ),
];

pub fn sniff(source: &Source) -> Result<Content> {
    let head = source.head(SNIFFED_BYTES)?;
    if head.is_empty() {
        bail!("the file is empty (0 bytes); the download or save that made it failed");
    }
    if head.iter().all(|&byte| byte == 0) {
        bail!("the file starts with nothing but zeros, as an unfinished download does. Download it again");
    }
    if let Some(format) = binary_format(&head) {
        return Ok(Content::Tensors(format));
    }
    if onnx::is_model(&head) {
        return Ok(Content::Tensors(Format::Onnx));
    }
    if let Some(what) = unsupported::by_content(&head).or_else(|| foreign(&head)) {
        bail!("this is {what}");
    }
    if is_json(&head) {
        return Ok(Content::Json);
    }
    if encoding_rs::Encoding::for_bom(&head).is_some() || head.iter().all(|&byte| byte >= b'\t') {
        return Ok(Content::Tensors(Format::Text));
    }
    match head.get(..8) {
        None => bail!("the file ends after {} bytes: it is truncated", head.len()),
        Some(start) => {
            bail!(
                "this is not a safetensors, GGUF, PyTorch, ONNX, NumPy or text file; it starts with {start:02x?}"
            )
        }
    }
}

fn binary_format(head: &[u8]) -> Option<Format> {
    if head.starts_with(b"GGUF") {
        return Some(Format::Gguf);
    }
    if head.starts_with(npy::MAGIC) {
        return Some(Format::Npy);
    }
    if head.starts_with(zip::MEMBER_SIGNATURE) {
        return Some(if zip::first_name(head).ends_with(b".npy") { Format::Npz } else { Format::PyTorch });
    }
    if head.starts_with(zip::END_SIGNATURE) {
        return Some(Format::Npz);
    }
    if imatrix::is_legacy(head) {
        return Some(Format::Imatrix);
    }
    // No text has three NULs in a row, and no safetensors header is longer than five bytes can say.
    let after_length = match head.split_first_chunk::<8>() {
        Some(([.., 0, 0, 0], rest)) => Some(rest),
        _ => None,
    };
    // The length of such a header can look like the start of a pickle.
    if pytorch::is_pickle(head) && !after_length.is_some_and(is_json) {
        return Some(Format::PyTorch);
    }
    let json = after_length?;
    (json.is_empty() || json.iter().take(64).any(|&byte| byte == b'{')).then_some(Format::Safetensors)
}

fn text_start(head: &[u8]) -> &[u8] {
    head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head).trim_ascii_start()
}

fn foreign(head: &[u8]) -> Option<&'static str> {
    if head.starts_with(b"lmgg") && head.get(8..12) == Some(&WHISPER_AUDIO_CONTEXT.to_le_bytes()) {
        return Some(WHISPER);
    }
    if head.get(TAR_MAGIC_AT..).is_some_and(|rest| rest.starts_with(b"ustar")) {
        return Some("a tar archive, which is not read here. If it holds a model, unpack it first");
    }
    let (_, what) = FOREIGN.iter().find(|(magic, _)| text_start(head).starts_with(magic))?;
    Some(what)
}

/// Returns whether `head` starts a JSON object. A brace alone is not enough, since a C initializer has one too.
fn is_json(head: &[u8]) -> bool {
    let [b'{', rest @ ..] = text_start(head) else { return false };
    matches!(rest.trim_ascii_start().first(), None | Some(b'"' | b'}'))
}
