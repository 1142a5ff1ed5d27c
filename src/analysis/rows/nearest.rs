//! The rows of a matrix that point the same way as a given one, such as the tokens that are closest in meaning.

use nalgebra::DMatrix;

use super::{Ranking, ranked, row_norms};
use crate::analysis::products::times;
use crate::analysis::spectrum::shape_as_matrix;
use crate::compute::control::Control;
use crate::display::human;
use crate::error::{Result, bail};
use crate::tensor::Tensor;

/// Returns the `most` other rows with the highest cosine to `row`, each with that cosine. This reads the tensor
/// twice.
///
/// A row that is all zeros or holds a NaN has no direction, and is left out.
pub fn nearest_rows(tensor: &Tensor, row: u64, most: usize, control: &Control) -> Result<Vec<(u64, f64)>> {
    let (rows, width) = shape_as_matrix(tensor.shape());
    if row >= rows {
        bail!("it has {}, so there is no row {row}", human::counted(rows, "row"));
    }
    let norms = row_norms(tensor, control)?;
    let own_norm = norms[row as usize];
    if !own_norm.is_normal() {
        bail!("row {row} has a norm of {own_norm}, so it has no direction");
    }
    let values = tensor.values::<f64>(row * width, width as usize)?;
    let direction =
        DMatrix::from_iterator(values.len(), 1, values.iter().map(|value| (value / own_norm) as f32));
    let products = times(&tensor.reshaped(&[rows, width]), &direction, control)?;
    let cosine = |(&product, norm): (&f32, &f64)| f64::from(product) / norm;
    let cosines: Vec<f64> = products.iter().zip(&norms).map(cosine).collect();
    let others = (0..rows).filter(|&other| other != row && cosines[other as usize].is_finite()).collect();
    let nearest = ranked(&cosines, others, Ranking::Strongest, most);
    Ok(nearest.into_iter().map(|other| (other, cosines[other as usize].clamp(-1.0, 1.0))).collect())
}
