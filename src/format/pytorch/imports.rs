//! Tells the names that only rebuild data from those that could do anything.

use super::types::TorchType;
use super::{arrays, dtensor, plain, tensors};
use crate::display::human;
use crate::format::pickle::Heap;
use crate::format::{Code, Problem};

/// The most imports that a warning lists. It covers every class of a pickled model, so a harmful one cannot hide in
/// the rest.
const NAMES_SHOWN: usize = 50;

/// Imports that are harmless and need no special handling.
const CONSTANTS: &[&str] = &[
    "builtins.bool",
    "builtins.complex",
    "builtins.float",
    "builtins.int",
    "builtins.long",
    "builtins.object",
    "builtins.range",
    "builtins.slice",
    "builtins.str",
    "builtins.unicode",
    "builtins.xrange",
    "copyreg.__newobj__",
    "copyreg._reconstructor",
    "deepspeed.runtime.fp16.loss_scaler.DynamicLossScaler",
    "deepspeed.runtime.fp16.loss_scaler.LossScaler",
    "deepspeed.runtime.zero.config.ZeroStageEnum",
    "deepspeed.utils.tensor_fragment.fragment_address",
    "pathlib.PosixPath",
    "pathlib._local.PosixPath",
    "torch.Tensor",
    "torch.device",
    "torch.per_channel_affine",
    "torch.per_channel_affine_float_qparams",
    "torch.per_tensor_affine",
    "torch.serialization._get_layout",
];

/// The classes that a distributed checkpoint's metadata is made of, in `torch.distributed.checkpoint`.
const DCP_CLASSES: &[&str] = &[
    "filesystem._StorageInfo",
    "metadata.BytesStorageMetadata",
    "metadata.ChunkStorageMetadata",
    "metadata.Metadata",
    "metadata.MetadataIndex",
    "metadata.StorageMeta",
    "metadata.TensorProperties",
    "metadata.TensorStorageMetadata",
    "metadata._MEM_FORMAT_ENCODING",
];

fn is_dcp_class(global: &str) -> bool {
    global.strip_prefix("torch.distributed.checkpoint.").is_some_and(|name| DCP_CLASSES.contains(&name))
}

fn only_rebuilds_data(name: &str) -> bool {
    CONSTANTS.contains(&name)
        || plain::CONTAINERS.contains(&name)
        || arrays::GLOBALS.contains(&name)
        || dtensor::is_own_class(name)
        || is_dcp_class(name)
        || tensors::Rebuild::named(name).is_some()
        || TorchType::of_storage(name).is_some()
        || TorchType::of_dtype(name).is_some()
}

/// Returns a warning that lists the imports that do more than rebuild data. An import alone runs code, so it counts
/// even if it is never called.
pub(super) fn problem(heap: &Heap) -> Option<Problem> {
    let mut names: Vec<&str> = heap.globals().into_iter().filter(|name| !only_rebuilds_data(name)).collect();
    if names.is_empty() {
        return None;
    }
    // PyTorch's own layers are the least surprising.
    names.sort_by_key(|name| name.starts_with("torch.nn.modules."));
    let message = format!(
        "loading it in Python would import and call {}. Nothing was run here",
        human::some_of(names.iter(), NAMES_SHOWN)
    );
    Some(Problem { count: Some(names.len() as u64), ..Problem::warning(Code::PickleCode, message) })
}
