//! Recognizes models that tensor or pipeline parallelism split without recording how, and refuses them.

use super::names::ZeroName;
use crate::error::{Error, Remedy, Result, bail};
use crate::format::Metadata;
use crate::source::{Child, Locator};

const RANK_FOLDER: &str = "mp_rank_";
const SIZES: [&str; 2] = ["args.tensor_model_parallel_size", "args.pipeline_model_parallel_size"];

const MEGATRON: &str = "a checkpoint in Megatron's older format, with a folder for each rank. Its files do not \
    say how the layers were split, so they cannot be joined. To get one that opens, run its training command \
    with `--ckpt-convert-format torch_dist --ckpt-convert-save FOLDER`";
const DEEPSPEED: &str = "a DeepSpeed checkpoint that is also split by tensor, pipeline or expert parallelism, as \
    Megatron-DeepSpeed saves them. Its files cannot be joined here. Name one of them to see what that rank saved";

fn is_rank_folder(child: &&Child) -> bool {
    child.is_folder && child.name.starts_with(RANK_FOLDER)
}

pub fn refuse_folder(folder: &Locator, children: &[Child]) -> Result<()> {
    if children.iter().filter(is_rank_folder).count() > 1 {
        bail!("{folder}: this is {MEGATRON}");
    }
    Ok(())
}

/// Fails if the file `name` in `folder`, with this `metadata`, is one rank of a model whose layers are split.
pub fn refuse_file(folder: &Locator, name: &str, metadata: &Metadata) -> Result<()> {
    if name.ends_with("model_states.pt") {
        return refuse_deepspeed(folder);
    }
    let is_split = SIZES.iter().any(|key| metadata.number(key).is_some_and(|size| size > 1));
    let has_other_ranks =
        || folder.parent().children().unwrap_or_default().iter().filter(is_rank_folder).count() > 1;
    if folder.name().starts_with(RANK_FOLDER) && (is_split || has_other_ranks()) {
        return Err(Error::Refused {
            cause: format!("this is one rank of {MEGATRON}"),
            remedy: Remedy::UseParts,
        });
    }
    Ok(())
}

/// Fails if the DeepSpeed checkpoint in `folder` is also split by tensor or pipeline parallelism.
pub fn refuse_deepspeed(folder: &Locator) -> Result<()> {
    let is_of_one_layer = |name: &str| name.ends_with("model_states.pt") && name.starts_with("layer_");
    let is_of_other_rank = |name: &str| ZeroName::of(name).is_some_and(|it| it.model_rank > 0);
    if folder
        .children()
        .unwrap_or_default()
        .iter()
        .any(|it| is_of_one_layer(&it.name) || is_of_other_rank(&it.name))
    {
        return Err(Error::Refused { cause: format!("this is {DEEPSPEED}"), remedy: Remedy::UseParts });
    }
    Ok(())
}
