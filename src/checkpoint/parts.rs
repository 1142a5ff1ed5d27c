//! Reads the header of each file of a model, in parallel.

use std::sync::Arc;

use rayon::prelude::*;

use super::dump::tensor_name;
use crate::compute::control::Control;
use crate::error::{About, Error, Result, bail, failure};
use crate::format::text::{self, Expected};
use crate::format::{
    Content, Format, Header, gguf, imatrix, npy, npz, onnx, pytorch, safetensors, sniff, unsupported,
};
use crate::source::{Locator, Source};

/// Requests in flight while the headers of a remote model are fetched.
const REMOTE_READERS: usize = 16;

/// One file of a model.
pub(super) struct ModelFile {
    pub source: Arc<Source>,
    pub format: Format,
    pub header: Header,
}

impl ModelFile {
    /// Returns whether it is a whole model although it may be named like a shard, as a merged GGUF can be.
    pub fn stands_alone(&self, name: &str) -> bool {
        match self.format {
            Format::Safetensors => false,
            Format::Gguf => gguf::split_count(&self.header.metadata) <= 1,
            // Training scripts number their files too, as in `epoch-1-of-10.pt`.
            Format::PyTorch => !super::folder::is_usual_pytorch_name(name),
            _ => true,
        }
    }
}

/// Reads the header of each of `files` in `folder`, and returns the outcomes in order. Some files may be open
/// already.
pub(super) fn read_all(
    folder: &Locator,
    files: &[(String, Option<Arc<Source>>)],
) -> Result<Vec<Result<ModelFile>>> {
    for_each_file(folder, files, |(name, source)| {
        let source = match source {
            Some(source) => source.clone(),
            None => Arc::new(folder.join(name)?.open()?),
        };
        read(name, source.clone()).about(&source)
    })
}

/// Does `work` for each of the `files` of `folder`, in parallel.
pub(super) fn for_each_file<F: Sync, T: Send>(
    folder: &Locator,
    files: &[F],
    work: impl Fn(&F) -> Result<T> + Sync,
) -> Result<Vec<Result<T>>> {
    let control = Control::current();
    let for_one = |file| control.attend(|| work(file));
    let in_parallel = || files.par_iter().with_max_len(1).map(for_one).collect();
    let outcomes = match (folder, files) {
        (_, [only]) => vec![for_one(only)],
        (Locator::Local(_), _) => in_parallel(),
        _ => {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(REMOTE_READERS).build();
            pool.map_err(|cause| failure!("{cause}"))?.install(in_parallel)
        }
    };
    // Otherwise a cancel would pass for missing shards.
    control.check()?;
    Ok(outcomes)
}

/// Reads one file's header. If that fails and the name suggests another framework's format, the error says so.
pub(super) fn read(name: &str, source: Arc<Source>) -> Result<ModelFile> {
    match (read_by_content(name, source), unsupported::by_name(name)) {
        (Err(Error::Failed(_)), Some(what)) => bail!("by its name this is {what}"),
        (outcome, _) => outcome,
    }
}

fn read_by_content(name: &str, source: Arc<Source>) -> Result<ModelFile> {
    let Content::Tensors(format) = sniff(&source)? else { bail!("this is JSON, not a file of tensors") };
    let header = match format {
        Format::Safetensors => safetensors::read(&source)?,
        Format::Gguf => gguf::read(&source)?,
        Format::PyTorch | Format::Distributed => pytorch::read(&source, tensor_name(name))?,
        Format::Onnx => onnx::read(&source)?,
        Format::Imatrix => imatrix::read_legacy(&source)?,
        Format::Npz => npz::read(&source)?,
        Format::Npy | Format::NpyFolder => npy::read(&source, tensor_name(name))?,
        Format::Text => {
            refuse_failed_download(name, &source)?;
            Header::default()
        }
    };
    Ok(ModelFile { source, format, header })
}

/// Fails if a file is named like a model but holds text that is not numbers, which means a failed download.
fn refuse_failed_download(name: &str, source: &Source) -> Result<()> {
    let is_named_as_model = Format::of_file_name(name).is_some() || unsupported::by_name(name).is_some();
    if is_named_as_model && text::read(source, Expected::default()).is_err() {
        bail!("this is text, not a model; it starts `{}`", String::from_utf8_lossy(&source.head(60)?).trim());
    }
    Ok(())
}
