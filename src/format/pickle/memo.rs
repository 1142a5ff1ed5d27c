//! The values that a pickle keeps under numbers, to use them again.

use foldhash::HashMap;

use super::Value;

/// A pickle's memo. Python numbers its keys from 0, so a list holds them without hashing. Any other keys go in a map.
#[derive(Default)]
pub(super) struct Memo {
    counted: Vec<Value>,
    /// No key here is a position in `counted`.
    others: HashMap<u64, Value>,
}

impl Memo {
    pub fn len(&self) -> usize {
        self.counted.len() + self.others.len()
    }

    pub fn get(&self, key: u64) -> Option<Value> {
        let counted = usize::try_from(key).ok().and_then(|position| self.counted.get(position));
        counted.or_else(|| self.others.get(&key)).copied()
    }

    pub fn insert(&mut self, key: u64, value: Value) {
        let next = self.counted.len() as u64;
        if key < next {
            self.counted[key as usize] = value;
        } else if key == next && self.others.is_empty() {
            self.counted.push(value);
        } else {
            self.others.insert(key, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_is_a_map_whatever_the_order_of_its_keys(keys in prop::collection::vec(0..5u64, 0..12)) {
            let mut memo = Memo::default();
            let mut map = std::collections::HashMap::new();
            for (serial, key) in (0..).zip(keys) {
                memo.insert(key, Value::Integer(serial));
                map.insert(key, Value::Integer(serial));
                prop_assert_eq!(memo.len(), map.len());
                for key in [0, 1, 2, 3, 4, u64::MAX] {
                    prop_assert_eq!(memo.get(key), map.get(&key).copied());
                }
            }
        }
    }
}
