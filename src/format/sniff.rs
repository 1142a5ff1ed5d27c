//! Tells what a file is from its first bytes, and says what to do about those that are no checkpoint.

use super::Format;
use crate::error::{Result, bail};
use crate::source::Source;

pub enum Content {
    Tensors(Format),
    /// Perhaps a shard index.
    Json,
}

const PYTORCH: &str = "a PyTorch archive (a zip or pickle), which can run code when loaded and is not read here. \
    Convert it with safetensors.torch.save_file";
const OLD_GGML: &str =
    "in a GGML format older than GGUF. Convert it with llama.cpp's convert_llama_ggml_to_gguf.py";

const FOREIGN: &[(&[u8], &str)] = &[
    (
        b"version https://git-lfs",
        "a Git LFS pointer, not the model. Run `git lfs pull`, or download the file itself",
    ),
    (b"PK\x03\x04", PYTORCH),
    (b"\x80\x02", PYTORCH),
    (b"\x80\x04\x95", PYTORCH),
    (b"\x80\x05\x95", PYTORCH),
    (b"lmgg", OLD_GGML),
    (b"fmgg", OLD_GGML),
    (b"tjgg", OLD_GGML),
    (b"\x89HDF", "an HDF5 file, which is not read here. Convert it to safetensors"),
    (b"\x1f\x8b", "compressed with gzip. Decompress it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd. Decompress it first"),
];

pub fn sniff(source: &Source) -> Result<Content> {
    let head = source.head(4096)?;
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head).trim_ascii_start();
    if head.is_empty() {
        bail!("the file is empty (0 bytes); the download or save that made it failed");
    } else if head.iter().all(|&byte| byte == 0) {
        bail!("the file starts with nothing but zeros, as an unfinished download does. Download it again");
    }
    // No text has three NULs in a row, and no header is longer than five bytes can say.
    let format = match head.split_at_checked(8) {
        _ if head.starts_with(b"GGUF") => Format::Gguf,
        _ if head.starts_with(b"\x93NUMPY") => Format::Npy,
        Some(([.., 0, 0, 0], json))
            if json.iter().take(64).any(|&byte| byte == b'{') && !head.starts_with(b"PK\x03\x04") =>
        {
            Format::Safetensors
        }
        _ if head.starts_with(b"PK") && head.windows(4).any(|window| window == b".npy") => {
            bail!("this is a NumPy .npz archive. Unzip it and open the .npy files")
        }
        _ if let Some((_, what)) = FOREIGN.iter().find(|(magic, _)| text.starts_with(magic)) => {
            bail!("this is {what}")
        }
        _ if text.starts_with(b"<") => {
            bail!(
                "this is an HTML or XML page, not the model: the download saved a web page. Use the \
                 link to the file itself"
            )
        }
        // A C initializer starts with a brace too.
        _ if let [b'{', rest @ ..] = text
            && matches!(rest.trim_ascii_start().first(), None | Some(b'"' | b'}')) =>
        {
            return Ok(Content::Json);
        }
        _ if encoding_rs::Encoding::for_bom(&head).is_some() || !head.iter().any(|&byte| byte < b'\t') => {
            Format::Text
        }
        Some(([.., 0, 0, 0], [])) => Format::Safetensors,
        None => bail!("the file ends after {} bytes: it is truncated", head.len()),
        Some(_) => {
            bail!("this is not a safetensors, GGUF, npy or text file; it starts with {:02x?}", &head[..8])
        }
    };
    Ok(Content::Tensors(format))
}
