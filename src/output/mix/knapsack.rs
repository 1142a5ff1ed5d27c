//! Picks one storage option for each tensor, so that the total size fits a budget with the least damage.
//!
//! The solver is greedy: it starts from the smallest options, and keeps applying the upgrade that removes the most
//! damage per byte. That is close to optimal when upgrades are small. The embedding and the head are not small, so
//! every combination of their options is tried.

/// One way to store a tensor.
#[derive(Debug, Clone, Copy)]
pub(super) struct StorageOption {
    pub bytes: u64,
    pub damage: f64,
}

/// How many of the largest tensors have all their options tried.
const TRIED_IN_FULL: usize = 2;

struct Upgrade {
    tensor: usize,
    from: usize,
    to: usize,
    /// The damage that the upgrade removes for each extra byte.
    gain_per_byte: f64,
}

/// Returns the index of the chosen option for each tensor, or `None` if even the smallest options exceed `budget`.
/// Every tensor must have at least one option.
pub(super) fn solve(options: &[Vec<StorageOption>], budget: u64) -> Option<Vec<usize>> {
    let hulls: Vec<Vec<usize>> = options.iter().map(|options| hull(options)).collect();
    let mut by_size: Vec<usize> = (0..options.len()).collect();
    by_size.sort_by_key(|&tensor| std::cmp::Reverse(options[tensor][hulls[tensor][0]].bytes));
    let (largest, others) = by_size.split_at(TRIED_IN_FULL.min(options.len()));

    let mut upgrades = Vec::new();
    for &tensor in others {
        for step in hulls[tensor].windows(2) {
            let gain_per_byte = gain_per_byte(options[tensor][step[0]], options[tensor][step[1]]);
            upgrades.push(Upgrade { tensor, from: step[0], to: step[1], gain_per_byte });
        }
    }
    upgrades.sort_by(|a, b| b.gain_per_byte.total_cmp(&a.gain_per_byte));

    let combinations: usize = largest.iter().map(|&tensor| options[tensor].len()).product();
    let outcomes = (0..combinations).filter_map(|mut combination| {
        let mut picks: Vec<usize> = hulls.iter().map(|hull| hull[0]).collect();
        for &tensor in largest {
            picks[tensor] = combination % options[tensor].len();
            combination /= options[tensor].len();
        }
        apply_upgrades(options, &upgrades, picks, budget)
    });
    let (picks, _) =
        outcomes.min_by(|(_, a), (_, b)| a.damage.total_cmp(&b.damage).then(a.bytes.cmp(&b.bytes)))?;
    Some(picks)
}

/// Applies `upgrades` in order, skipping those that do not fit. Returns the picks, and their total size and damage.
fn apply_upgrades(
    options: &[Vec<StorageOption>],
    upgrades: &[Upgrade],
    mut picks: Vec<usize>,
    budget: u64,
) -> Option<(Vec<usize>, StorageOption)> {
    let mut left = budget;
    for (options, &pick) in options.iter().zip(&picks) {
        left = left.checked_sub(options[pick].bytes)?;
    }
    for &Upgrade { tensor, from, to, .. } in upgrades {
        let extra_bytes = options[tensor][to].bytes - options[tensor][from].bytes;
        if picks[tensor] == from && extra_bytes <= left {
            picks[tensor] = to;
            left -= extra_bytes;
        }
    }
    let damage = options.iter().zip(&picks).map(|(options, &pick)| options[pick].damage).sum();
    Some((picks, StorageOption { bytes: budget - left, damage }))
}

/// Returns the indices of the options on the lower convex hull of size against damage, smallest first. Each step
/// removes less damage per byte than the one before.
fn hull(options: &[StorageOption]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..options.len()).collect();
    order.sort_by(|&a, &b| {
        options[a].bytes.cmp(&options[b].bytes).then(options[a].damage.total_cmp(&options[b].damage))
    });
    let mut hull: Vec<usize> = Vec::new();
    for next in order {
        if hull.last().is_some_and(|&top| options[top].damage <= options[next].damage) {
            continue;
        }
        while let [.., below, top] = hull[..]
            && gain_per_byte(options[below], options[top]) <= gain_per_byte(options[top], options[next])
        {
            hull.pop();
        }
        hull.push(next);
    }
    hull
}

fn gain_per_byte(from: StorageOption, to: StorageOption) -> f64 {
    (from.damage - to.damage) / (to.bytes - from.bytes) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each bit more quarters the damage, as it does in a quantizer.
    fn options(values: u64, sensitivity: f64) -> Vec<StorageOption> {
        [2, 3, 4, 6, 8]
            .map(|bits| StorageOption { bytes: values * bits, damage: sensitivity / 4f64.powi(bits as i32) })
            .into()
    }

    fn least_damage(options: &[Vec<StorageOption>], budget: u64) -> f64 {
        let Some((first, rest)) = options.split_first() else { return 0.0 };
        let affordable = first.iter().filter(|option| option.bytes <= budget);
        affordable
            .map(|option| option.damage + least_damage(rest, budget - option.bytes))
            .fold(f64::INFINITY, f64::min)
    }

    #[test]
    fn it_fits_every_budget_and_comes_close_to_an_exhaustive_search() {
        let tensors = [(40, 9.0), (3, 1.0), (3, 7.0), (25, 0.2), (2, 3.0), (3, 0.5)];
        let all: Vec<_> = tensors.iter().map(|&(values, sensitivity)| options(values, sensitivity)).collect();
        assert_eq!(solve(&all, 151), None);
        for budget in (152..640).step_by(7) {
            let picks = solve(&all, budget).unwrap();
            let picked = || all.iter().zip(&picks).map(|(options, &pick)| options[pick]);
            assert!(picked().map(|option| option.bytes).sum::<u64>() <= budget);
            let damage: f64 = picked().map(|option| option.damage).sum();
            assert!(damage <= 1.05 * least_damage(&all, budget), "within {budget} bytes");
        }
    }
}
