//! What the settings say of the groups of codes that share a scale.

use serde_json::Value;

use super::layer::PackedLayer;
use crate::error::{Result, bail};
use crate::tensor::Tensor;

/// Returns the number of columns in each of `groups`. It prefers a `configured` size, which is needed when the last
/// group is partial.
pub(super) fn group_width<'a>(
    columns: u64,
    groups: u64,
    configured: impl Iterator<Item = &'a Value>,
) -> Result<u64> {
    let even = (groups > 0 && columns.is_multiple_of(groups)).then(|| columns / groups);
    let mut candidates = configured.filter_map(Value::as_u64).chain(even);
    match candidates.find(|&width| width > 0 && columns.div_ceil(width) == groups) {
        Some(width) => Ok(width),
        None => bail!("its group size needs config.json"),
    }
}

/// Returns the group of each column, if the columns were reordered.
pub(super) fn group_index(layer: &mut PackedLayer) -> Result<Option<Tensor>> {
    let index = layer.optional(".weight_g_idx")?;
    let is_needed =
        layer.group_settings("actorder").filter(|&order| order == "group" || order == true).count();
    if index.is_none() && is_needed > 0 && is_needed == layer.group_settings("num_bits").count() {
        bail!("its columns are reordered (actorder), and its weight_g_idx is missing");
    }
    Ok(index)
}

/// Fails if the settings say that a layer with no zero points is asymmetric.
pub(super) fn require_symmetry(layer: &PackedLayer) -> Result<()> {
    let mut flags = layer.group_settings("symmetric").peekable();
    if flags.peek().is_some() && flags.all(|flag| flag == false) {
        bail!("its weight_zero_point is missing");
    }
    Ok(())
}
