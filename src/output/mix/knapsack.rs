//! Picks one offer for each tensor, so that their bytes fit a budget and their damage is least.
//!
//! Starting from the smallest offers, it keeps buying the upgrade that spares most damage for each byte.
//! That is as good as any answer when upgrades are small. The embedding and the head are not small, so
//! each of their offers is tried in turn.

/// One way to store a tensor.
#[derive(Debug, Clone, Copy)]
pub(super) struct StorageOption {
    pub bytes: u64,
    pub damage: f64,
}

/// How many of the largest tensors have all their offers tried.
const TRIED_IN_FULL: usize = 2;

struct Upgrade {
    tensor: usize,
    from: usize,
    to: usize,
    /// Damage spared for each byte.
    worth: f64,
}

/// The index of an offer for each tensor, or `None` if the smallest do not fit. Each tensor needs an offer.
pub(super) fn solve(offers: &[Vec<StorageOption>], budget: u64) -> Option<Vec<usize>> {
    let ladders: Vec<Vec<usize>> = offers.iter().map(|offers| ladder(offers)).collect();
    let mut by_size: Vec<usize> = (0..offers.len()).collect();
    by_size.sort_by_key(|&tensor| std::cmp::Reverse(offers[tensor][ladders[tensor][0]].bytes));
    let (largest, others) = by_size.split_at(TRIED_IN_FULL.min(offers.len()));

    let mut upgrades = Vec::new();
    for &tensor in others {
        for step in ladders[tensor].windows(2) {
            let worth = worth(offers[tensor][step[0]], offers[tensor][step[1]]);
            upgrades.push(Upgrade { tensor, from: step[0], to: step[1], worth });
        }
    }
    upgrades.sort_by(|a, b| b.worth.total_cmp(&a.worth));

    let combinations: usize = largest.iter().map(|&tensor| offers[tensor].len()).product();
    let outcomes = (0..combinations).filter_map(|mut combination| {
        let mut picks: Vec<usize> = ladders.iter().map(|ladder| ladder[0]).collect();
        for &tensor in largest {
            picks[tensor] = combination % offers[tensor].len();
            combination /= offers[tensor].len();
        }
        spend(offers, &upgrades, picks, budget)
    });
    let (picks, _) =
        outcomes.min_by(|(_, a), (_, b)| a.damage.total_cmp(&b.damage).then(a.bytes.cmp(&b.bytes)))?;
    Some(picks)
}

/// Buys upgrades in order while they fit. Returns the picks, and what they add up to.
fn spend(
    offers: &[Vec<StorageOption>],
    upgrades: &[Upgrade],
    mut picks: Vec<usize>,
    budget: u64,
) -> Option<(Vec<usize>, StorageOption)> {
    let mut left = budget;
    for (offers, &pick) in offers.iter().zip(&picks) {
        left = left.checked_sub(offers[pick].bytes)?;
    }
    for &Upgrade { tensor, from, to, .. } in upgrades {
        let price = offers[tensor][to].bytes - offers[tensor][from].bytes;
        if picks[tensor] == from && price <= left {
            picks[tensor] = to;
            left -= price;
        }
    }
    let damage = offers.iter().zip(&picks).map(|(offers, &pick)| offers[pick].damage).sum();
    Some((picks, StorageOption { bytes: budget - left, damage }))
}

/// The offers worth buying, from the smallest up, such that each step is worth less than the one before.
fn ladder(offers: &[StorageOption]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..offers.len()).collect();
    order.sort_by(|&a, &b| {
        offers[a].bytes.cmp(&offers[b].bytes).then(offers[a].damage.total_cmp(&offers[b].damage))
    });
    let mut ladder: Vec<usize> = Vec::new();
    for next in order {
        if ladder.last().is_some_and(|&top| offers[top].damage <= offers[next].damage) {
            continue;
        }
        while let [.., below, top] = ladder[..]
            && worth(offers[below], offers[top]) <= worth(offers[top], offers[next])
        {
            ladder.pop();
        }
        ladder.push(next);
    }
    ladder
}

fn worth(from: StorageOption, to: StorageOption) -> f64 {
    (from.damage - to.damage) / (to.bytes - from.bytes) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each bit more quarters the damage, as it does in a quantizer.
    fn offers(values: u64, sensitivity: f64) -> Vec<StorageOption> {
        [2, 3, 4, 6, 8]
            .map(|bits| StorageOption { bytes: values * bits, damage: sensitivity / 4f64.powi(bits as i32) })
            .into()
    }

    fn least_damage(offers: &[Vec<StorageOption>], budget: u64) -> f64 {
        let Some((first, rest)) = offers.split_first() else { return 0.0 };
        let affordable = first.iter().filter(|offer| offer.bytes <= budget);
        affordable
            .map(|offer| offer.damage + least_damage(rest, budget - offer.bytes))
            .fold(f64::INFINITY, f64::min)
    }

    #[test]
    fn it_fits_every_budget_and_comes_close_to_an_exhaustive_search() {
        let tensors = [(40, 9.0), (3, 1.0), (3, 7.0), (25, 0.2), (2, 3.0), (3, 0.5)];
        let all: Vec<_> = tensors.iter().map(|&(values, sensitivity)| offers(values, sensitivity)).collect();
        assert_eq!(solve(&all, 151), None);
        for budget in (152..640).step_by(7) {
            let picks = solve(&all, budget).unwrap();
            let picked = || all.iter().zip(&picks).map(|(offers, &pick)| offers[pick]);
            assert!(picked().map(|offer| offer.bytes).sum::<u64>() <= budget);
            let damage: f64 = picked().map(|offer| offer.damage).sum();
            assert!(damage <= 1.05 * least_damage(&all, budget), "within {budget} bytes");
        }
    }
}
