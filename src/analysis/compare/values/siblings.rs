//! Checks each link against those of the same role in other layers, so that a fault cannot pass for a conversion.
//!
//! A converter treats all layers alike. So a link that is unlike its siblings is made to follow them, and the
//! comparison of its values then shows the fault. The same rule pairs what the values could not: a norm that
//! looks like every other, or a tensor that was ruined.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::fit::Confidence;
use super::pool::{AcceptedLinks, LineLink, Pool};
use super::roles::numbers;
use crate::analysis::compare::formula::{Equation, ValueTransform};
use crate::analysis::compare::layout::Lines;
use crate::analysis::compare::out_of_place;

/// How far apart two estimates of one factor may be, after quantization.
const SAME_CONSTANT: f32 = 0.02;

/// The links between one role of A and one of B. A side whose names show no layers has no role.
struct RoleLinks {
    roles: [Option<usize>; 2],
    links: Vec<LineLink>,
}

pub(super) fn reconcile(pool: &Pool, mut links: Vec<LineLink>) -> AcceptedLinks {
    keep_stacks_in_order(pool, &mut links);
    let mut groups = groups(pool, links);
    for group in &mut groups {
        group.keep_layers_in_order(pool);
        group.follow_majority(pool);
    }
    // The larger group is the rule, and a smaller one that wants its tensors is the exception.
    groups.sort_by_key(|group| Reverse(group.links.len()));
    let layers = Layers::of(pool);
    let mut accepted = AcceptedLinks::new(pool);
    let mut overruled = Vec::new();
    for group in groups {
        let expected = group.expected_links(pool, &layers);
        overruled.extend(group.links.into_iter().filter_map(|link| accepted.claim(link)));
        for link in expected {
            accepted.claim(link);
        }
    }
    let found_elsewhere: HashMap<usize, usize> =
        overruled.iter().map(|link| (link.members[1], link.members[0])).collect();
    for link in &mut accepted.links {
        if let Some(&source) = found_elsewhere.get(&link.members[1]).filter(|&&a| a != link.members[0]) {
            link.note.get_or_insert_with(|| out_of_place_note(pool, source));
        }
        if pool.ends(link.members).iter().any(|member| member.has_named_sibling) {
            link.refuse("found only by its values, while in other layers it is found by its name");
        }
    }
    accepted
}

fn out_of_place_note(pool: &Pool, source: usize) -> String {
    out_of_place(&pool.members[0][source].entry.name)
}

/// Reorders links so that stacked experts or layers follow their numbers, and adds a note to each link that moved.
fn keep_stacks_in_order(pool: &Pool, links: &mut [LineLink]) {
    for stacked in 0..2 {
        let mut stacks: HashMap<(usize, &str, &str, u64), Vec<usize>> = HashMap::default();
        for (at, link) in links.iter().enumerate() {
            let part = pool.ends(link.members)[1 - stacked];
            // Only a number that is a word by itself counts. The digits of `w1` and `w3` are part of their names.
            let counters =
                numbers(&part.entry.name).filter(|(before, ..)| !before.ends_with(char::is_alphabetic));
            if !link.layout.0[stacked].is_whole() {
                for (before, _, after) in counters {
                    let key = (link.members[stacked], before, after, link.layout.0[stacked].elements());
                    stacks.entry(key).or_default().push(at);
                }
            }
        }
        for mut stack in stacks.into_values() {
            stack.sort_by_key(|&at| links[at].members[1 - stacked]);
            let mut places: Vec<Lines> =
                stack.iter().map(|&at| links[at].layout.0[stacked].clone()).collect();
            places.sort_by_key(|lines| lines.picks.at(0));
            for (at, place) in stack.into_iter().zip(places) {
                let link = &mut links[at];
                if link.layout.0[stacked] != place {
                    let shape = pool.ends(link.members)[stacked].tensor.shape();
                    let found = link.layout.0[stacked].words(shape);
                    link.note = Some(format!("out of order in the stack: its values are the {found}"));
                    link.layout.0[stacked] = place;
                }
            }
        }
    }
}

/// Groups `links` by their roles, in order of first appearance.
fn groups(pool: &Pool, mut links: Vec<LineLink>) -> Vec<RoleLinks> {
    links.sort_by_key(|link| link.members);
    let serial = [0, 1].map(|side| serial_roles(pool, &links, side));
    let mut places = HashMap::default();
    let mut groups: Vec<RoleLinks> = Vec::new();
    for link in links {
        let ends = pool.ends(link.members);
        let roles = [0, 1].map(|side| {
            let role = ends[side].role;
            (role.layer.is_some() && !serial[side].contains(&role.id)).then_some(role.id)
        });
        let place = match roles {
            [None, None] => groups.len(),
            _ => *places.entry(roles).or_insert(groups.len()),
        };
        if place == groups.len() {
            groups.push(RoleLinks { roles, links: Vec::new() });
        }
        groups[place].links.push(link);
    }
    groups
}

/// Returns the roles of `side` whose number is only a serial number, as in `t0`, `t1`. They pair with many other
/// roles.
fn serial_roles(pool: &Pool, links: &[LineLink], side: usize) -> HashSet<usize> {
    #[derive(Default)]
    struct Tally {
        is_alone: bool,
        members: HashSet<usize>,
        partners: HashMap<usize, usize>,
    }
    let mut tallies: HashMap<usize, Tally> = HashMap::default();
    for link in links {
        let ends = pool.ends(link.members);
        let tally = tallies.entry(ends[side].role.id).or_default();
        tally.is_alone = ends[side].role.is_alone;
        tally.members.insert(link.members[side]);
        *tally.partners.entry(ends[1 - side].role.id).or_default() += 1;
    }
    let is_serial = |tally: &Tally| {
        let has_main_partner = tally.partners.values().any(|&count| 2 * count > tally.members.len());
        !has_main_partner && (tally.is_alone || tally.partners.len() >= 3)
    };
    tallies.into_iter().filter(|(_, tally)| is_serial(tally)).map(|(role, _)| role).collect()
}

/// The members of each role of each side, by layer.
struct Layers([HashMap<usize, BTreeMap<u64, usize>>; 2]);

impl Layers {
    fn of(pool: &Pool) -> Self {
        Self(pool.members.each_ref().map(|members| {
            let mut roles: HashMap<usize, BTreeMap<u64, usize>> = HashMap::default();
            for (at, member) in members.iter().enumerate() {
                if let Some(layer) = member.role.layer {
                    roles.entry(member.role.id).or_default().insert(layer, at);
                }
            }
            roles
        }))
    }
}

fn shapes<'a>(pool: &'a Pool, members: [usize; 2]) -> [&'a [u64]; 2] {
    pool.ends(members).map(|member| member.tensor.shape())
}

impl RoleLinks {
    /// Reorders the links so that the first layer of A pairs with the first of B, and so on.
    fn keep_layers_in_order(&mut self, pool: &Pool) {
        if self.roles.contains(&None) {
            return;
        }
        // Members are in natural order, and the links in the order of A's.
        let mut partners: Vec<usize> = self.links.iter().map(|link| link.members[1]).collect();
        partners.sort_unstable();
        let misplaced = self.links.iter().zip(&partners).filter(|(link, b)| link.members[1] != **b).count();
        let is_alone = pool.ends(self.links[0].members).iter().any(|member| member.role.is_alone);
        if is_alone && misplaced > 2 && 2 * misplaced > partners.len() {
            // The numbers in these names are not layer numbers.
            self.roles = [None; 2];
            return;
        }
        let sources: HashMap<usize, usize> =
            self.links.iter().map(|link| (link.members[1], link.members[0])).collect();
        for (link, partner) in self.links.iter_mut().zip(partners) {
            let in_order = [link.members[0], partner];
            if link.members == in_order {
                continue;
            }
            if shapes(pool, link.members) == shapes(pool, in_order) {
                link.members = in_order;
                link.note = Some(out_of_place_note(pool, sources[&partner]));
            } else {
                link.refuse("out of place: its layers are in another order in B");
            }
        }
    }

    /// Gives the links between tensors of the same shapes the layout and the formula that most of them have.
    fn follow_majority(&mut self, pool: &Pool) {
        let has_both_roles = !self.roles.contains(&None);
        let mut classes: HashMap<[&[u64]; 2], Vec<&mut LineLink>> = HashMap::default();
        for link in &mut self.links {
            classes.entry(shapes(pool, link.members)).or_default().push(link);
        }
        for (shapes, mut links) in classes {
            // Parts of one tensor each have a place of their own.
            let is_shared = |side: usize| links.iter().any(|link| !link.layout.0[side].is_whole());
            let can_differ = (0..2).any(|side| self.roles[side].is_none() && is_shared(side));
            let (model, votes) = commonest(&links);
            // Where names say little, only a clear majority makes the others faults.
            let has_clear_majority = 3 * votes >= 2 * links.len();
            let has_any_role = self.roles != [None; 2];
            let is_rule = has_any_role && !can_differ && (has_both_roles || has_clear_majority);
            for link in &mut links {
                if is_rule {
                    link.follow(&model, shapes);
                }
                let has_witness = is_rule && votes >= 2;
                if !has_witness && !link.layout.0.iter().all(|lines| lines.picks.is_regular()) {
                    link.refuse("the same lines, but in no regular order");
                }
            }
        }
    }

    /// Returns the links that the group's pattern predicts for the layers where it has none.
    fn expected_links(&self, pool: &Pool, layers: &Layers) -> Vec<LineLink> {
        let [Some(role_a), Some(role_b)] = self.roles else { return Vec::new() };
        let layers_of =
            |link: &LineLink| pool.ends(link.members).map(|end| i128::from(end.role.layer.unwrap_or(0)));
        let [a0, b0] = layers_of(&self.links[0]);
        let [a1, b1] = layers_of(&self.links[self.links.len() - 1]);
        let (rise, run) = if a0 == a1 { (1, 1) } else { (b1 - b0, a1 - a0) };
        let partner_layer = |a: i128| {
            let scaled = (a - a0).checked_mul(rise)?;
            (scaled % run == 0).then(|| b0 + scaled / run)
        };
        if self.links.iter().map(layers_of).any(|[a, b]| partner_layer(a) != Some(b)) {
            return Vec::new();
        }
        let models: HashMap<[&[u64]; 2], &LineLink> = (self.links.iter().filter(|link| !link.is_refused))
            .map(|link| (shapes(pool, link.members), link))
            .collect();
        let linked: HashSet<usize> = self.links.iter().map(|link| link.members[0]).collect();
        let expected = |(&layer, &a): (&u64, &usize)| {
            let b = *layers.0[1][&role_b].get(&partner_layer(layer.into())?.try_into().ok()?)?;
            let model = models.get(&shapes(pool, [a, b]))?;
            Some(LineLink { members: [a, b], note: None, ..LineLink::clone(model) })
        };
        layers.0[0][&role_a].iter().filter(|(_, a)| !linked.contains(a)).filter_map(expected).collect()
    }
}

/// Returns a link with the commonest layout and formula among `links`, and how many share those. Certain links count
/// first. In a tie a transform beats none, since a converter is more likely to skip a step than to add one.
fn commonest(links: &[&mut LineLink]) -> (LineLink, usize) {
    let mut ways: HashMap<_, Vec<usize>> = HashMap::default();
    for (at, link) in links.iter().enumerate() {
        let kind =
            link.equation.map(|equation| (equation.from, equation.formula == ValueTransform::MinusExp));
        ways.entry((&link.layout, kind)).or_default().push(at);
    }
    let weight = |way: &Vec<usize>| {
        let first = &links[way[0]];
        let certain = way.iter().filter(|&&at| links[at].strength == Confidence::Certain).count();
        let does_something = first.equation.is_some() || first.layout.0[0] != first.layout.0[1];
        (certain, way.len(), does_something, Reverse(way[0]))
    };
    let mut way = ways.into_values().max_by_key(weight).unwrap_or_default();
    // Quantization makes each estimate of a constant a little different.
    way.sort_by(|&x, &y| constants(links[x].equation).total_cmp(&constants(links[y].equation)));
    (links[way[way.len() / 2]].clone(), way.len())
}

/// Returns a number by which equations of one kind can be ordered: the formula's value at 1.
fn constants(equation: Option<Equation>) -> f32 {
    equation.map_or(0.0, |equation| equation.formula.of(1.0))
}

impl LineLink {
    fn follow(&mut self, model: &Self, shapes: [&[u64]; 2]) {
        let kinds = [&*self, model].map(|link| link.equation.map(|equation| equation.from));
        let is_near = (constants(self.equation) - constants(model.equation)).abs()
            <= SAME_CONSTANT * constants(model.equation).abs();
        if self.layout != model.layout || kinds[0] != kinds[1] || !is_near {
            let own = self.words(shapes).map_or("as it stands".into(), |words| format!("like this: {words}"));
            self.note.get_or_insert(format!("unlike the other layers, it would match {own}"));
        }
        self.layout = model.layout.clone();
        self.equation = model.equation;
    }

    /// Describes the layout and formula that make B from A, given their `shapes`.
    pub fn words(&self, shapes: [&[u64]; 2]) -> Option<String> {
        let equation = self.equation.map(|equation| equation.to_string());
        let parts: Vec<String> = self.layout.words(shapes).into_iter().chain(equation).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}
