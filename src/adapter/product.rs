//! `weight + scale · left · right`, computed for the rows that are asked.
//!
//! A scan asks for a row or two at a time, and a matrix product is only fast for many. So each thread multiplies
//! a panel of rows at once, and keeps it. An element's sum runs in the same order however it is reached.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use super::factors::{BAND, Patch, RightFactor, STRIP};
use crate::compute::prefetch::Lookahead;
use crate::compute::simd::{Bf16Word, F32Word, Word, vectorized};
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::limits;
use crate::tensor::{Compute, Excerpt, RawValues, Tensor, by_rows};

/// The preferred number of elements in a panel, chosen to fit the L2 cache.
const PANEL: u64 = 16 << 10;
/// The preferred minimum of rows in a panel. With fewer, fetching a large right factor costs as much as multiplying
/// by it.
const FEWEST_ROWS: u64 = 24;
/// The limit on a panel's elements when rows are very long.
const LARGEST_PANEL: u64 = 1 << 20;
/// The shortest read that counts as a scan. A shorter one is not worth computing a panel for.
const SHORTEST_SCAN: usize = 64;
/// How many sums, and panels of each, a thread caches. A comparison alternates between two tensors, and llama.cpp's
/// row order between the two halves of a head.
const MOST_CACHED: usize = 2;

/// Returns a view of `weight + scale · left · right`. `left` is rows × rank, and `right` is rank × the rest of the
/// weight's dimensions.
pub(super) fn plus_product(weight: &Tensor, left: Tensor, right: Tensor, scale: f64) -> Result<Tensor> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let held_of_right = right.shape()[0].saturating_mul(right.shape()[1].next_multiple_of(STRIP as u64));
    if left.len().max(held_of_right) > limits::ADAPTER_FACTOR {
        bail!("a factor has more than the limit of {} elements", human::grouped(limits::ADAPTER_FACTOR));
    }
    let bytes = weight.bytes().saturating_add(left.bytes()).saturating_add(right.bytes());
    let sum = Sum {
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        rows: left.shape()[0],
        rank: right.shape()[0],
        columns: right.shape()[1],
        weight: weight.clone(),
        left,
        right,
        scale: scale as f32,
    };
    Ok(Tensor::computed(weight.shape(), DType::F32, bytes, sum))
}

struct Sum {
    id: u64,
    weight: Tensor,
    left: Tensor,
    right: Tensor,
    scale: f32,
    rows: u64,
    rank: u64,
    columns: u64,
}

/// What one thread keeps of one [`Sum`].
struct ThreadBuffers {
    id: u64,
    right: RightFactor,
    /// The cached panels, oldest first.
    panels: Vec<ProductPanel>,
}

#[derive(Default)]
struct ProductPanel {
    products: Patch,
    /// The weights of the same rows, if they are better copied than read from the map.
    weights: Option<Excerpt>,
}

thread_local! {
    /// This thread's buffers for the sums that it read most recently, oldest first.
    static SCRATCH: RefCell<Vec<ThreadBuffers>> = const { RefCell::new(Vec::new()) };
}

impl Compute for Sum {
    fn read(&self, start: u64, out: &mut [f32]) -> Result<()> {
        let is_scan = out.len() >= SHORTEST_SCAN;
        let mut scratch = self.take_scratch()?;
        by_rows(start, self.columns, out, |row, column, values| {
            self.read_in_row(&mut scratch, row, column, values, is_scan)
        })?;
        SCRATCH.with_borrow_mut(|kept| {
            if kept.len() == MOST_CACHED {
                kept.remove(0);
            }
            kept.push(scratch);
        });
        Ok(())
    }

    fn inputs(&self) -> Vec<&Tensor> {
        vec![&self.weight, &self.left, &self.right]
    }
}

impl Sum {
    fn take_scratch(&self) -> Result<ThreadBuffers> {
        let kept =
            SCRATCH.with_borrow_mut(|kept| Some(kept.remove(kept.iter().position(|own| own.id == self.id)?)));
        match kept {
            Some(scratch) => Ok(scratch),
            None => {
                Ok(ThreadBuffers { id: self.id, right: RightFactor::read(&self.right)?, panels: Vec::new() })
            }
        }
    }

    fn read_in_row(
        &self,
        scratch: &mut ThreadBuffers,
        row: u64,
        column: u64,
        values: &mut [f32],
        is_scan: bool,
    ) -> Result<()> {
        let holds_row = |panel: &&ProductPanel| panel.products.rows.contains(&row);
        if is_scan && !scratch.panels.iter().any(|panel| holds_row(&panel)) {
            self.add_panel(scratch, row)?;
        }
        if let Some(panel) = scratch.panels.iter().find(holds_row) {
            return self.read_from(panel, row, column, values);
        }
        let mut own = ProductPanel::default();
        let columns = column as usize..column as usize + values.len();
        scratch.right.multiply(&self.left, row..row + 1, columns, Lookahead::idle(), &mut own.products)?;
        self.read_from(&own, row, column, values)
    }

    /// Fills `out` with the weights from this place on, each plus its scaled product.
    fn read_from(&self, panel: &ProductPanel, row: u64, column: u64, out: &mut [f32]) -> Result<()> {
        let start = row * self.columns + column;
        let elements = start..start + out.len() as u64;
        let products = panel.products.starting_at(row, column as usize);
        let words = match &panel.weights {
            Some(excerpt) => excerpt.words(&elements),
            None => self.weight.words(&elements)?,
        };
        match words {
            Some(RawValues::Bf16(bytes)) => {
                sum_into::<Bf16Word>(out, bytes.as_chunks().0, products, self.scale)
            }
            Some(RawValues::F32(bytes)) => {
                sum_into::<F32Word>(out, bytes.as_chunks().0, products, self.scale)
            }
            None => {
                let is_read = panel.weights.as_ref().is_some_and(|excerpt| excerpt.read(start, out));
                if !is_read {
                    self.weight.read(start, out)?;
                }
                add_scaled(out, products, self.scale);
            }
        }
        Ok(())
    }

    fn add_panel(&self, scratch: &mut ThreadBuffers, row: u64) -> Result<()> {
        let widest = self.columns.max(self.rank);
        let wanted = (PANEL / widest).max(FEWEST_ROWS).min(LARGEST_PANEL / widest).max(1);
        let height = wanted.next_multiple_of(BAND as u64);
        let first = row / height * height;
        let rows = first..self.rows.min(first + height);
        let elements = rows.start * self.columns..rows.end * self.columns;
        let mut products = if scratch.panels.len() == MOST_CACHED {
            scratch.panels.remove(0).products
        } else {
            Patch::default()
        };
        // Mapped weights arrive during the product. That fails for small pages, which are not mapped by then.
        let weights = self.weight.excerpt(elements.clone());
        let ahead = match weights {
            Some(_) => Lookahead::idle(),
            None => self.weight.lookahead(elements.start).undelayed(),
        };
        scratch.right.multiply(&self.left, rows, 0..self.columns as usize, ahead, &mut products)?;
        scratch.panels.push(ProductPanel { products, weights });
        Ok(())
    }
}

fn sum_into<W: Word<f32>>(out: &mut [f32], weights: &[W], addends: &[f32], scale: f32) {
    vectorized!(_ => for ((slot, weight), addend) in out.iter_mut().zip(weights).zip(addends) {
        *slot = weight.value() + scale * addend;
    });
}

fn add_scaled(values: &mut [f32], addends: &[f32], scale: f32) {
    vectorized!(_ => {
        for (value, addend) in values.iter_mut().zip(addends) {
            *value += scale * addend;
        }
    });
}

/// Returns a view of `tensor + scale · addend`. Both must have the same shape.
pub(super) fn plus_scaled(tensor: &Tensor, addend: &Tensor, scale: f64) -> Tensor {
    let bytes = tensor.bytes().saturating_add(addend.bytes());
    let sum = FullSum { tensor: tensor.clone(), addend: addend.clone(), scale: scale as f32 };
    Tensor::computed(tensor.shape(), DType::F32, bytes, sum)
}

struct FullSum {
    tensor: Tensor,
    addend: Tensor,
    scale: f32,
}

impl Compute for FullSum {
    fn read(&self, start: u64, out: &mut [f32]) -> Result<()> {
        self.tensor.read(start, out)?;
        let addends = self.addend.values(start, out.len())?;
        add_scaled(out, &addends, self.scale);
        Ok(())
    }

    fn inputs(&self) -> Vec<&Tensor> {
        vec![&self.tensor, &self.addend]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_element_is_the_same_alone_and_in_a_scan() {
        let wavy = |shape: &[u64], step: f32| {
            let values: Vec<f32> =
                (0..shape.iter().product()).map(|at: u64| (at as f32 * step).sin()).collect();
            (Tensor::of_values(shape, &values), values)
        };
        let (rows, rank, columns) = (301, 7, 523);
        let (weight, weights) = wavy(&[rows, columns], 0.37);
        let (left, lefts) = wavy(&[rows, rank], 1.1);
        let (right, rights) = wavy(&[rank, columns], 2.3);
        let [scanned, picked] =
            [(); 2].map(|()| plus_product(&weight, left.clone(), right.clone(), 0.5).unwrap());
        let all = scanned.values::<f32>(0, weights.len()).unwrap();
        for at in (0..rows * columns).step_by(97) {
            let term =
                |k| lefts[(at / columns * rank + k) as usize] * rights[(k * columns + at % columns) as usize];
            let wanted = weights[at as usize] + 0.5 * (0..rank).map(term).sum::<f32>();
            assert!((all[at as usize] - wanted).abs() < 1e-5);
            assert_eq!(picked.values::<f32>(at, 1).unwrap()[0], all[at as usize]);
        }
    }
}
