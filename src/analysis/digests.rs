//! Verifies files against their recorded hashes: their blob names in the hub's cache, or keys in their metadata.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::dtype::DType;
use crate::error::{About, Result};
use crate::format::{Code, Format, Problem, safetensors};
use crate::source::{Locator, Source};
use crate::tensor::Stored;

/// Keys of a safetensors file whose value is the SHA-256 of all that follows its header.
pub const DATA_HASH_KEYS: [&str; 2] = ["sshs_model_hash", "modelspec.hash_sha256"];
const SHA256_DIGITS: usize = 64;
const SHA1_DIGITS: usize = 40;
/// How many bytes are hashed between checks for cancellation.
const STEP: u64 = 4 << 20;

/// The hashes that a model claims to have.
pub struct Digests(Vec<ExpectedDigest>);

struct ExpectedDigest {
    source: Arc<Source>,
    kind: DigestKind,
}

enum DigestKind {
    /// The cache names a large file by its SHA-256.
    LargeBlob(String),
    /// The cache names a small file by its Git object id.
    GitBlob(String),
    /// The offset at which the data starts, and each metadata key with its hash.
    Data(u64, Vec<(&'static str, String)>),
}

impl Digests {
    /// Collects the recorded hashes of `checkpoint`, without reading any values.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let mut claims = Vec::new();
        for path in checkpoint.inputs() {
            if let Some(kind) = blob_name(path).and_then(blob_kind) {
                claims.push(ExpectedDigest { source: Locator::Local(path.into()).open()?.into(), kind });
            }
        }
        let is_hash_key = |key: &str| DATA_HASH_KEYS.iter().any(|known| key.ends_with(known));
        if checkpoint.format == Format::Safetensors
            && checkpoint.metadata.0.iter().any(|(key, _)| is_hash_key(key))
        {
            // The model's metadata is that of all files together, so each file is asked for its own.
            for file in &checkpoint.files {
                if let Some(kind) = data_hashes(&file.source) {
                    claims.push(ExpectedDigest { source: file.source.clone(), kind });
                }
            }
        }
        Ok(Self(claims))
    }

    /// Returns the number of bytes that [`Self::mismatches`] reads.
    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|claim| claim.source.size()).sum()
    }

    pub fn mismatches(&self, control: &Control) -> Result<Vec<Problem>> {
        let check =
            |claim: &ExpectedDigest| control.attend(|| claim.mismatches(control)).about(&claim.source);
        Ok(self.0.par_iter().map(check).collect::<Result<Vec<_>>>()?.concat())
    }
}

impl ExpectedDigest {
    fn mismatches(&self, control: &Control) -> Result<Vec<Problem>> {
        let file = self.source.to_string();
        let file = file.rsplit(['/', '\\']).next().unwrap_or_default();
        let (recorded, found) = match &self.kind {
            DigestKind::LargeBlob(name) => (name, self.hash(Sha256::new(), 0, control)?),
            DigestKind::GitBlob(name) => (
                name,
                self.hash(Sha1::new_with_prefix(format!("blob {}\0", self.source.size())), 0, control)?,
            ),
            DigestKind::Data(start, hashes) => {
                let found = self.hash(Sha256::new(), *start, control)?;
                let problem = |(key, _): &(&str, String)| {
                    let cause = "it is damaged, or a tool changed it and kept the key";
                    let message = format!("the data of {file} does not have the hash in {key}: {cause}");
                    Problem::warning(Code::HashMismatch, message)
                };
                return Ok(hashes.iter().filter(|(_, hash)| *hash != found).map(problem).collect());
            }
        };
        if *recorded == found {
            return Ok(Vec::new());
        }
        let message = format!(
            "{file} is not what was downloaded: its hash starts {}, and its name in the cache {}. Delete \
             blobs/{recorded} there and download it again",
            &found[..8],
            &recorded[..8]
        );
        Ok(vec![Problem::error(Code::HashMismatch, message)])
    }

    /// Returns the hash of the file from byte `start` on, in lower-case hexadecimal.
    fn hash(&self, mut hasher: impl Digest, start: u64, control: &Control) -> Result<String> {
        let size = self.source.size();
        let whole =
            Stored { source: self.source.clone(), offset: 0, bytes: size, encoding: DType::U8.into() };
        for from in (start..size).step_by(STEP as usize) {
            control.check()?;
            let to = size.min(from + STEP);
            whole.scan_bytes(from..to, |bytes| hasher.update(bytes))?;
            control.advance(to - from);
        }
        self.source.verify()?;
        Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

/// Returns the name of the file in a repository's `blobs` folder that `path` is, or links to.
///
/// Links are followed one at a time, since a blob may itself link into a store that uses another hash.
fn blob_name(path: &Path) -> Option<String> {
    const MOST_LINKS: usize = 8;
    let mut path = std::path::absolute(path).ok()?;
    for _ in 0..MOST_LINKS {
        let folder: PathBuf = path.parent()?.canonicalize().ok()?;
        let is_repository =
            |name: &str| ["models--", "datasets--", "spaces--"].iter().any(|kind| name.starts_with(kind));
        if folder.ends_with("blobs") && is_repository(&folder.parent()?.file_name()?.to_string_lossy()) {
            return Some(path.file_name()?.to_str()?.into());
        }
        path = folder.join(fs::read_link(&path).ok()?);
    }
    None
}

fn blob_kind(name: String) -> Option<DigestKind> {
    match hexadecimal(&name)? {
        hash if hash.len() == SHA256_DIGITS => Some(DigestKind::LargeBlob(hash)),
        hash if hash.len() == SHA1_DIGITS => Some(DigestKind::GitBlob(hash)),
        _ => None,
    }
}

fn data_hashes(source: &Source) -> Option<DigestKind> {
    let metadata = safetensors::read(source).ok()?.metadata;
    let recorded =
        |key| Some((key, hexadecimal(metadata.text(key)?).filter(|hash| hash.len() == SHA256_DIGITS)?));
    let hashes: Vec<_> = DATA_HASH_KEYS.into_iter().filter_map(recorded).collect();
    (!hashes.is_empty()).then_some(DigestKind::Data(safetensors::data_start(source).ok()?, hashes))
}

fn hexadecimal(text: &str) -> Option<String> {
    let text = text.trim().to_lowercase();
    let digits = text.strip_prefix("0x").unwrap_or(&text);
    digits.bytes().all(|digit| digit.is_ascii_hexdigit()).then(|| digits.into())
}
