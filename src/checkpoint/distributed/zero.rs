//! DeepSpeed ZeRO. The trained weights are the F32 masters in the optimizer's flat buffers.
//!
//! Stages 1 and 2 lay each group of parameters end to end, and give every rank an equal run of that. Stage 3 cuts each
//! parameter into equal runs, and every rank lays its own runs end to end.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::names::{ZERO_MODEL, ZeroFile, ZeroName};
use super::whole::Whole;
use super::{JoinedRanks, Rank};
use crate::display::human;
use crate::error::{Result, bail, failure};
use crate::format::metadata::{Array, Value};
use crate::format::{Code, Entry, Metadata, Problem, Region, quotable};
use crate::limits;
use crate::shape::{self, Shape};

const MOMENTS: [&str; 2] = ["exp_avg", "exp_avg_sq"];
/// The plain values of the model's file that are kept.
const SETTINGS: [&str; 5] = ["ds_config.", "ds_version", "global_samples", "global_steps", "skipped_steps"];

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    OneOrTwo,
    Three,
}

impl Stage {
    /// Returns the name of a rank's flat buffer `number`, of master weights or of a `moment`.
    fn buffer_name(self, number: usize, moment: Option<&str>) -> String {
        let name = match (self, moment) {
            (Self::OneOrTwo, None) => format!("single_partition_of_fp32_groups.{number}"),
            (Self::Three, None) => format!("fp32_flat_groups.{number}"),
            (Self::OneOrTwo, Some(moment)) => format!("base_optimizer_state.state.{number}.{moment}"),
            (Self::Three, Some(moment)) => format!("optimizer_state_dict.state.{number}.{moment}"),
        };
        format!("optimizer_state_dict.{name}")
    }
}

struct ZeroParameter<'a> {
    name: &'a str,
    shape: Shape,
    /// Unused elements after it in its group.
    padding: u64,
}

impl ZeroParameter<'_> {
    fn len(&self) -> u64 {
        shape::len(&self.shape)
    }

    fn whole(&self, name: String) -> Whole {
        let mut whole = Whole::new(name.into(), self.shape.clone());
        whole.is_flat = true;
        whole
    }
}

/// The file of one rank, with its tensors by name.
struct SavedRank<'a> {
    rank: &'a Rank,
    tensors: HashMap<&'a str, &'a Entry>,
}

impl<'a> SavedRank<'a> {
    /// Returns the files of one kind, by rank.
    fn all(ranks: &'a [Rank], kind: ZeroFile) -> BTreeMap<u64, Self> {
        let of_kind =
            ranks.iter().filter(|rank| ZeroName::of(&rank.name).is_some_and(|name| name.holds == kind));
        let saved = |rank: &'a Rank| {
            let tensors = rank.header.entries.iter().map(|entry| (&*entry.name, entry)).collect();
            (rank.file.rank.into(), Self { rank, tensors })
        };
        of_kind.map(saved).collect()
    }

    fn metadata(&self) -> &'a Metadata {
        &self.rank.header.metadata
    }

    fn tensor(&self, name: &str) -> Option<Arc<Entry>> {
        self.tensors.get(name).map(|&entry| Arc::new(entry.clone()))
    }

    fn flat(&self, name: &str) -> Option<Arc<Entry>> {
        self.tensor(name).filter(|entry| entry.shape.len() == 1)
    }
}

/// Flat buffers that lie end to end, each with the position where it starts.
#[derive(Default)]
struct FlatBuffers<'a> {
    placed: Vec<(u64, &'a Rank, Arc<Entry>)>,
    len: u64,
}

impl<'a> FlatBuffers<'a> {
    fn push(&mut self, rank: &'a Rank, buffer: Arc<Entry>) {
        let start = self.len;
        self.len = start.saturating_add(buffer.elements());
        self.placed.push((start, rank, buffer));
    }

    /// Adds boxes to `whole` for the elements in `range` of these buffers, placing them from position `to` on.
    fn add_boxes(&self, range: Range<u64>, whole: &mut Whole, to: u64) {
        let first = self.placed.partition_point(|(start, ..)| *start <= range.start).saturating_sub(1);
        for (start, rank, buffer) in self.placed[first..].iter().take_while(|(start, ..)| *start <= range.end)
        {
            whole.dtype = whole.dtype.or(buffer.dtype());
            let shared = range.start.max(*start)..range.end.min(start.saturating_add(buffer.elements()));
            if !shared.is_empty() {
                let region = Region::flat(to + (shared.start - range.start)..to + (shared.end - range.start));
                whole.add_part(region, &rank.file, buffer, Shape::from_elem(shared.start - start, 1));
            }
        }
    }
}

struct Zero<'a> {
    stage: Stage,
    world_size: u64,
    models: BTreeMap<u64, SavedRank<'a>>,
    optimizers: BTreeMap<u64, SavedRank<'a>>,
    /// The trained parameters, by the number of their group.
    groups: BTreeMap<usize, Vec<ZeroParameter<'a>>>,
}

pub(super) fn join(ranks: &[Rank]) -> Result<JoinedRanks> {
    let models = SavedRank::all(ranks, ZeroFile::ModelStates);
    let optimizers = SavedRank::all(ranks, ZeroFile::OptimizerStates);
    let (Some(model), Some(optimizer)) = (models.values().next(), optimizers.values().next()) else {
        let lost = if models.is_empty() {
            format!("no file with the names and shapes, such as {ZERO_MODEL}, can be read")
        } else {
            "none of the ranks' *_optim_states.pt files, which hold the weights, can be read".into()
        };
        let problems = vec![Problem::error(Code::MissingShard, lost)];
        return Ok(JoinedRanks { version: "ZeRO", problems, ..JoinedRanks::default() });
    };
    let has_buffers = |stage: &Stage| optimizer.tensors.contains_key(&*stage.buffer_name(0, None));
    let Some(stage) = [Stage::OneOrTwo, Stage::Three].into_iter().find(has_buffers) else {
        bail!("{} has no master weights in a form that is known", optimizer.rank.name);
    };
    let settings = model.metadata();
    let zero = Zero {
        stage,
        world_size: world_size(optimizer.metadata())?,
        groups: groups(settings, optimizer.metadata())?,
        models,
        optimizers,
    };
    zero.check_size()?;

    let mut entries = zero.trained(None)?;
    entries.extend(zero.untrained()?);
    add_tied(&mut entries, settings);
    let is_kept = |key: &str| SETTINGS.iter().any(|start| key.starts_with(start));
    Ok(JoinedRanks {
        version: if stage == Stage::Three { "ZeRO 3" } else { "ZeRO 1/2" },
        entries,
        wrapper: Some(String::new()),
        // Optimizers other than Adam have no such moments.
        training_state: MOMENTS
            .iter()
            .flat_map(|moment| zero.trained(Some(moment)).unwrap_or_default())
            .collect(),
        metadata: Metadata(settings.0.iter().filter(|(key, _)| is_kept(key)).cloned().collect()),
        problems: zero.missing_ranks(),
    })
}

fn numbers(value: &Value) -> Option<Vec<u64>> {
    value.as_array()?.iter().map(|number| number.as_u64()).collect()
}

/// Returns the plain values whose keys start with `prefix`, without it.
fn under<'a>(metadata: &'a Metadata, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
    metadata.0.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value)))
}

fn world_size(optimizer: &Metadata) -> Result<u64> {
    let stated = optimizer.get("optimizer_state_dict.partition_count");
    let mut counts =
        stated.and_then(|it| numbers(it).or_else(|| Some(vec![it.as_u64()?]))).unwrap_or_default();
    counts.dedup();
    match counts[..] {
        [count @ 1..=limits::SHARDS] => Ok(count),
        _ => bail!("its groups of parameters do not state one number of ranks"),
    }
}

fn parameter<'a>(name: &'a str, shape: &Value) -> Result<ZeroParameter<'a>> {
    let shape = numbers(shape).filter(|shape| shape::checked_len(shape).is_ok());
    let shape = shape.ok_or_else(|| failure!("{}: its shape is not valid", quotable(name)))?;
    Ok(ZeroParameter { name, shape: shape.into(), padding: 0 })
}

fn groups<'a>(model: &'a Metadata, optimizer: &Metadata) -> Result<BTreeMap<usize, Vec<ZeroParameter<'a>>>> {
    let mut groups: BTreeMap<usize, Vec<ZeroParameter>> = BTreeMap::new();
    for (key, shape) in under(model, "param_shapes.") {
        let numbered = key.split_once('.').and_then(|(group, name)| Some((group.parse().ok()?, name)));
        let Some((group, name)) = numbered else { bail!("its param_shapes are in a form that is not known") };
        groups.entry(group).or_default().push(parameter(name, shape)?);
    }
    for (group, paddings) in under(optimizer, "optimizer_state_dict.param_alignment_paddings.") {
        let parameters = group.parse().ok().and_then(|group: usize| groups.get_mut(&group));
        for (parameter, padding) in
            parameters.into_iter().flatten().zip(numbers(paddings).unwrap_or_default())
        {
            parameter.padding = padding.min(limits::ELEMENTS);
        }
    }
    Ok(groups)
}

/// Adds the other names of weights that are shared.
fn add_tied(entries: &mut Vec<Entry>, model: &Metadata) {
    let positions: HashMap<String, usize> =
        entries.iter().map(|entry| entry.name.to_string()).zip(0..).collect();
    for (name, original) in under(model, "shared_params.").filter(|(name, _)| !positions.contains_key(*name))
    {
        if let Some(&position) = original.as_str().and_then(|original| positions.get(original)) {
            entries.push(Entry { name: name.into(), ..entries[position].clone() });
        }
    }
}

impl<'a> Zero<'a> {
    fn parameters(&self) -> impl Iterator<Item = &ZeroParameter<'a>> {
        self.groups.values().flatten()
    }

    /// Checks the sizes and ranks against the limits. Once it has passed, no sum of lengths overflows.
    fn check_size(&self) -> Result<()> {
        let elements = self.parameters().map(|it| it.len() + it.padding).fold(0, u64::saturating_add);
        if elements > limits::ELEMENTS {
            bail!("its parameters have more elements than any files could hold");
        }
        if (self.parameters().count() * self.optimizers.len()) as u64 > limits::BOXES {
            bail!("it has more than the limit of {} boxes", human::grouped(limits::BOXES));
        }
        match self.optimizers.range(self.world_size..).next() {
            Some((rank, _)) => {
                bail!("it has a file of rank {rank}, though {} ranks saved it", self.world_size)
            }
            None => Ok(()),
        }
    }

    fn missing_ranks(&self) -> Vec<Problem> {
        let missing = |files: &BTreeMap<u64, SavedRank>, ending: &str| {
            let ranks = human::some_of((0..self.world_size).filter(|rank| !files.contains_key(rank)), 8);
            let message =
                format!("of its {} ranks, there is no *_{ending}.pt of rank {ranks}", self.world_size);
            (!ranks.is_empty()).then(|| Problem::error(Code::MissingShard, message))
        };
        let of_models = missing(&self.models, "model_states").filter(|_| self.stage == Stage::Three);
        missing(&self.optimizers, "optim_states").into_iter().chain(of_models).collect()
    }

    /// Returns the master weights, or one `moment` of each of them.
    fn trained(&self, moment: Option<&str>) -> Result<Vec<Entry>> {
        let name =
            |name: &str| moment.map_or(name.into(), |moment| format!("optimizer.state.{name}.{moment}"));
        let mut wholes: Vec<Whole> = self.parameters().map(|it| it.whole(name(it.name))).collect();
        match self.stage {
            Stage::OneOrTwo => self.cut_groups(moment, &mut wholes)?,
            Stage::Three => self.gather_runs(moment, &mut wholes)?,
        }
        Ok(wholes.into_iter().map(Whole::finish).collect())
    }

    /// Adds the boxes of stages 1 and 2, in which each rank holds an equal run of every group.
    fn cut_groups(&self, moment: Option<&str>, wholes: &mut [Whole]) -> Result<()> {
        let mut wholes = wholes.iter_mut();
        for (&number, group) in &self.groups {
            let len: u64 = group.iter().map(|parameter| parameter.len() + parameter.padding).sum();
            let share = len.next_multiple_of(2 * self.world_size) / self.world_size;
            let mut buffers = FlatBuffers::default();
            for (&rank, saved) in &self.optimizers {
                // The padding at the end of a group is saved with the moments, and not with the weights.
                let allowed = len.saturating_sub(rank * share).min(share)..=share;
                let buffer = saved.flat(&self.stage.buffer_name(number, moment));
                let Some(buffer) = buffer.filter(|buffer| allowed.contains(&buffer.elements())) else {
                    bail!("rank {rank} does not hold its share of the {len} values of group {number}");
                };
                buffers.len = rank * share;
                buffers.push(saved.rank, buffer);
            }
            let mut start = 0;
            for (parameter, whole) in group.iter().zip(&mut wholes) {
                buffers.add_boxes(start..start + parameter.len(), whole, 0);
                start += parameter.len() + parameter.padding;
            }
        }
        Ok(())
    }

    /// Adds the boxes of stage 3, in which each rank holds an equal run of every parameter.
    fn gather_runs(&self, moment: Option<&str>, wholes: &mut [Whole]) -> Result<()> {
        for (&rank, saved) in &self.optimizers {
            let mut buffers = FlatBuffers::default();
            for buffer in (0..).map_while(|number| saved.flat(&self.stage.buffer_name(number, moment))) {
                buffers.push(saved.rank, buffer);
            }
            let mut start = 0;
            for (parameter, whole) in self.parameters().zip(wholes.iter_mut()) {
                let own = self.run_of(rank, parameter);
                buffers.add_boxes(start..start + (own.end - own.start), whole, own.start);
                start += parameter.len().div_ceil(self.world_size);
            }
            if start != buffers.len {
                bail!("rank {rank} holds {} values, but its share of the parameters is {start}", buffers.len);
            }
        }
        Ok(())
    }

    /// Returns the elements of `parameter` that `rank` holds in stage 3.
    fn run_of(&self, rank: u64, parameter: &ZeroParameter) -> Range<u64> {
        let len = parameter.len();
        let share = len.div_ceil(self.world_size);
        len.min(rank * share)..len.min((rank + 1) * share)
    }

    /// Returns the frozen weights and buffers, which have no master copy and keep their type. Before stage 3, the
    /// model's file has all of them whole.
    fn untrained(&self) -> Result<Vec<Entry>> {
        let Some(first) = self.models.values().next() else { return Ok(Vec::new()) };
        let mut wholes = Vec::new();
        for (name, shape) in under(first.metadata(), "frozen_param_shapes.") {
            wholes.push(self.frozen(&parameter(name, shape)?));
        }
        let listed = first.metadata().array("buffer_names").into_iter().flat_map(Array::texts);
        let buffer_names: HashSet<&[u8]> = listed.collect();
        let mut accounted_for: HashSet<&str> = self.parameters().map(|parameter| parameter.name).collect();
        for prefix in ["frozen_param_shapes.", "shared_params."] {
            accounted_for.extend(under(first.metadata(), prefix).map(|(name, _)| name));
        }
        let is_saved_whole = |name: &&str| match self.stage {
            Stage::OneOrTwo => !accounted_for.contains(name),
            Stage::Three => buffer_names.contains(name.as_bytes()),
        };
        for saved in &first.rank.header.entries {
            if let Some(name) = saved.name.strip_prefix("module.").filter(is_saved_whole) {
                let whole = wholes.push_mut(Whole::new(name.into(), saved.shape.clone()));
                whole.add_replica(&first.rank.file, &Arc::new(saved.clone()));
            }
        }
        Ok(wholes.into_iter().map(Whole::finish).collect())
    }

    fn frozen(&self, parameter: &ZeroParameter) -> Whole {
        let key = format!("frozen_param_fragments.{}", parameter.name);
        let mut whole = parameter.whole(parameter.name.into());
        whole.is_flat = self.stage == Stage::Three;
        for (&rank, saved) in &self.models {
            let fragment = if whole.is_flat { saved.flat(&key) } else { saved.tensor(&key) };
            match fragment {
                None => whole.spoil(Code::Placement, saved.rank.file.rank, "it is frozen, and was not saved"),
                Some(all) if !whole.is_flat => whole.add_replica(&saved.rank.file, &all),
                Some(run) => {
                    let own = self.run_of(rank, parameter);
                    let mut buffers = FlatBuffers::default();
                    buffers.push(saved.rank, run);
                    buffers.add_boxes(0..own.end - own.start, &mut whole, own.start);
                }
            }
        }
        whole
    }
}
