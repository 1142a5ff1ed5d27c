//! How trainers name the files of their ranks.

use std::collections::BTreeSet;

use crate::limits;

/// What PyTorch writes last into the folder of a distributed checkpoint.
pub(super) const DCP_METADATA: &str = ".metadata";
/// ZeRO 1 and 2 save the model's own state once, under this name.
pub(super) const ZERO_MODEL: &str = "mp_rank_00_model_states.pt";

/// A way in which ranks save a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum RankLayout {
    /// `torch.distributed.checkpoint`: `.distcp` files and their `.metadata`.
    Dcp,
    /// The same library's safetensors files, with `DCP_SHARDING_INFO`.
    Safetensors,
    /// One `torch.save` of DTensors for each rank.
    DTensors,
    Zero,
}

/// What a file's name says about the checkpoint that it is a part of.
#[derive(Debug, Clone, Copy)]
pub struct RankName<'a> {
    pub layout: RankLayout,
    /// Tells apart the checkpoints of one layout in a folder, such as a model and its optimizer.
    stem: &'a str,
    pub rank: u32,
}

impl<'a> RankName<'a> {
    pub fn of(name: &'a str) -> Option<Self> {
        let named = |layout, stem, rank| Some(Self { layout, stem, rank });
        if name.ends_with(".distcp") {
            return named(RankLayout::Dcp, "", numbers_in(name, "__#_#.distcp").map_or(0, |[rank, _]| rank));
        }
        if is_dcp_metadata(name) {
            return named(RankLayout::Dcp, "", 0);
        }
        if let Some([shard, ..]) = safetensors_numbers(name) {
            return named(RankLayout::Safetensors, "", shard.saturating_sub(1));
        }
        if let Some(file) = ZeroName::of(name) {
            return named(RankLayout::Zero, "", file.rank);
        }
        let (stem, _, rank) = with_world_size(name)?;
        // Each rank has random generators of its own, which verl saves under such a name.
        if stem.starts_with("extra_state") { None } else { named(RankLayout::DTensors, stem, rank) }
    }

    /// Returns a key that is equal for all files of one checkpoint.
    pub fn checkpoint(&self) -> (RankLayout, &'a str) {
        (self.layout, self.stem)
    }
}

/// Matches `name` against `template`, and returns the number at each `#`: `[3, 0]` for `__3_0.distcp` and
/// `__#_#.distcp`.
fn numbers_in<const N: usize>(name: &str, template: &str) -> Option<[u32; N]> {
    let mut texts = template.split('#');
    let mut rest = name.strip_prefix(texts.next()?)?;
    let mut numbers = [0; N];
    for number in &mut numbers {
        let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        *number = digits.parse().ok().filter(|&number| u64::from(number) <= limits::SHARDS)?;
        rest = after.strip_prefix(texts.next()?)?;
    }
    rest.is_empty().then_some(numbers)
}

/// Returns whether `name` is `.metadata`, or the metadata file of one rank. Ranks that save independently write one
/// each.
pub(super) fn is_dcp_metadata(name: &str) -> bool {
    name == DCP_METADATA || numbers_in::<1>(name, "__#.metadata").is_some()
}

/// Parses `shard-A-model-B-of-C.safetensors` into `[A, B, C]`: the rank plus 1, the file's number, and the count of
/// files.
pub(super) fn safetensors_numbers(name: &str) -> Option<[u32; 3]> {
    numbers_in(name, "shard-#-model-#-of-#.safetensors")
}

pub(super) fn safetensors_name(shard: u32, file: u32, files: u32) -> String {
    format!("shard-{shard:05}-model-{file:05}-of-{files:05}.safetensors")
}

/// Parses a name as verl writes it: `model_world_size_8_rank_3.pt` gives `("model_world_size_8_rank", 8, 3)`.
fn with_world_size(name: &str) -> Option<(&str, u32, u32)> {
    let [world_size, rank] = numbers_in(&name[name.rfind("world_size_")?..], "world_size_#_rank_#.pt")?;
    Some((&name[..name.rfind('_')?], world_size, rank))
}

/// Returns the names of the files of all ranks, if `name` says how many there are.
pub(super) fn of_all_ranks(name: &str) -> Option<Vec<String>> {
    let (stem, world_size, rank) = with_world_size(name)?;
    Some((0..world_size.max(rank + 1)).map(|rank| format!("{stem}_{rank}.pt")).collect())
}

/// The text around the rank in a file name. The rank is the number after `rank`, or else the last number.
#[derive(PartialEq)]
pub(super) struct Numbered<'a> {
    before: &'a str,
    after: &'a str,
}

impl<'a> Numbered<'a> {
    /// Splits `name` into the text around its rank, and the digits of the rank.
    fn of(name: &'a str) -> Option<(Self, &'a str)> {
        let is_digit = |c: char| c.is_ascii_digit();
        let after_word = name.rfind("rank").and_then(|word| Some(word + name[word..].find(is_digit)?));
        let last = || Some(name[..=name.rfind(is_digit)?].trim_end_matches(is_digit).len());
        let (before, rest) = name.split_at(after_word.or_else(last)?);
        let after = rest.trim_start_matches(is_digit);
        Some((Self { before, after }, &rest[..rest.len() - after.len()]))
    }

    pub fn rank_in(name: &str) -> Option<u32> {
        Numbered::of(name)?.1.parse().ok()
    }

    /// Returns the names like `name` for the first `ranks` ranks, and for any others that are `present`.
    pub fn siblings<'b>(name: &str, ranks: u64, present: impl Iterator<Item = &'b str>) -> Vec<String> {
        let Some((own, own_digits)) = Numbered::of(name) else { return vec![name.into()] };
        let like_it = present.filter_map(Numbered::of).filter(|(other, _)| *other == own);
        let mut digits: Vec<&str> = like_it.map(|(_, digits)| digits).collect();
        digits.push(own_digits);
        let width = digits.iter().filter(|it| it.starts_with('0')).map(|it| it.len()).max().unwrap_or(1);
        let found = digits.iter().filter_map(|digits| digits.parse().ok());
        let all: BTreeSet<u64> = found.chain(0..ranks.min(limits::SHARDS)).collect();
        all.into_iter().map(|rank| format!("{}{rank:0width$}{}", own.before, own.after)).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ZeroFile {
    /// Names, shapes, buffers and frozen weights.
    ModelStates,
    /// A rank's share of the master weights and of the optimizer's moments.
    OptimizerStates,
}

pub(super) struct ZeroName {
    pub holds: ZeroFile,
    pub rank: u32,
    /// Its rank among those that split the layers themselves, by tensor or pipeline parallelism.
    pub model_rank: u32,
}

impl ZeroName {
    pub fn of(name: &str) -> Option<Self> {
        if let Some([model_rank]) = numbers_in(name, "mp_rank_#_model_states.pt") {
            return Some(Self { holds: ZeroFile::ModelStates, rank: 0, model_rank });
        }
        let name = name.strip_prefix("bf16_").unwrap_or(name);
        let holding = |holds, template| {
            numbers_in(name, template).map(|[rank, model_rank]| Self { holds, rank, model_rank })
        };
        holding(ZeroFile::ModelStates, "zero_pp_rank_#_mp_rank_#_model_states.pt")
            .or_else(|| holding(ZeroFile::OptimizerStates, "zero_pp_rank_#_mp_rank_#_optim_states.pt"))
    }
}
