//! Tensors that one model stores, and that transformers gives the other by tying them to one that it has.
//!
//! A PyTorch file lists a tied tensor under each of its names, and safetensors under one.

use foldhash::HashMap;

use crate::checkpoint::Checkpoint;
use crate::family;

/// Of two transformers models, the entries of `own` that are not paired, each with the entry of `other` that
/// stands in for it. `partners` has the entry of `other` for each of `own` that is paired by its name.
pub(super) fn stand_ins(
    own: &Checkpoint,
    other: &Checkpoint,
    unpaired: &[usize],
    partners: &HashMap<usize, usize>,
) -> Vec<(usize, usize)> {
    let twins = own.twins();
    let first_twin = |entry: usize| twins[entry].unwrap_or(entry);
    // By the lowest entry, so that the result does not depend on the order of a map.
    let mut partner_of_twins: HashMap<usize, usize> = HashMap::default();
    for entry in (0..own.entries.len()).rev() {
        partner_of_twins.extend(partners.get(&entry).map(|&partner| (first_twin(entry), partner)));
    }
    let is_untied = family::head_is_tied(other) == Some(false);
    let ties = UsualTies::new(own, other);

    let mut found = Vec::new();
    for &entry in unpaired {
        let name = &*own.entries[entry].name;
        let may_be_tied = !is_untied || family::may_be_embedding(name);
        let of_twin = partner_of_twins.get(&first_twin(entry)).copied().filter(|_| may_be_tied);
        let stand_in = of_twin.or_else(|| ties.stand_in(name));
        let fits = |&stand_in: &usize| other.entries[stand_in].shape == own.entries[entry].shape;
        found.extend(stand_in.filter(fits).map(|stand_in| (entry, stand_in)));
    }
    found
}

/// What is tied in most families, for a file that has copies and so does not show it.
struct UsualTies<'a> {
    other: &'a Checkpoint,
    own_tables: Vec<&'a str>,
    embedding: Option<usize>,
    has_tied_head: bool,
    halves_share_embedding: bool,
}

impl<'a> UsualTies<'a> {
    fn new(own: &'a Checkpoint, other: &'a Checkpoint) -> Self {
        let mut tables = family::token_tables(other);
        if tables.len() > 1 {
            tables.retain(|name| family::may_be_embedding(name));
        }
        Self {
            other,
            own_tables: family::token_tables(own),
            embedding: if let [only] = tables[..] { other.named(only).first().copied() } else { None },
            has_tied_head: family::has_tied_head(other, None),
            halves_share_embedding: family::halves_share_embedding(other),
        }
    }

    fn stand_in(&self, name: &str) -> Option<usize> {
        // BERT and its kin have the bias of their head twice.
        if let Some(head) = name.strip_suffix(".decoder.bias").filter(|_| self.has_tied_head) {
            return self.other.named(&format!("{head}.bias")).first().copied();
        }
        let is_tied =
            if family::may_be_embedding(name) { self.halves_share_embedding } else { self.has_tied_head };
        self.embedding.filter(|_| is_tied && self.own_tables.contains(&name))
    }
}
