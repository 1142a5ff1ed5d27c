//! Opens the paths that the explorer is given, as separate models, two to compare, or a series.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use super::model::ready;
use crate::adapter::is_adapter;
use crate::analysis::series::{self, Series, SeriesInputs};
use crate::checkpoint::{Checkpoint, demo};
use crate::error::{Error, Result, failure};
use crate::format::{Code, Problem};
use crate::importance::ImportanceMatrix;
use crate::library;
use crate::request::reading::Reading;
use crate::tui::events::effect::{Job, JobOutcome, Opened};

/// This many models that come together are shown as a series.
const LEAST_IN_SERIES: usize = 3;

/// Opens `addresses` as models, and as a series if they form one. It reads only headers.
pub fn open(
    addresses: &[OsString],
    reading: &Reading,
    importance: Option<Arc<ImportanceMatrix>>,
) -> Result<Opened> {
    let inputs = |paths: &[OsString]| SeriesInputs {
        paths: paths.into(),
        options: reading.options(),
        ..SeriesInputs::default()
    };
    if let [folder] = addresses
        && library::is_collection(folder.as_ref())
    {
        return Err(several_in(folder.as_ref()));
    }
    if series::is_run(addresses) {
        reading.require_fit_for_series(false)?;
        let series = Series::new(inputs(addresses));
        return Ok(Opened { checkpoints: vec![last_whole_step(&series)?], series: Some(series.into()) });
    }
    let opened =
        reading.open_all(addresses).or_else(|cause| with_lone_tokenizers(addresses, reading).ok_or(cause));
    if let ([folder], Err(Error::Failed(_))) = (addresses, &opened)
        && library::has_only_deep_models(folder.as_ref())
    {
        return Err(several_in(folder.as_ref()));
    }
    // A base model followed by a run without a final model, such as a run of adapters, is a series against that base.
    if matches!(opened, Err(Error::Several { .. })) && addresses.len() == 2 && series::is_run(&addresses[1..])
    {
        reading.require_fit_for_series(true)?;
        let base = ready(reading.open_first(&addresses[..1])?);
        let inputs = SeriesInputs { reference: Some(base.clone()), importance, ..inputs(&addresses[1..]) };
        return Ok(Opened { checkpoints: vec![base], series: Some(Series::new(inputs).into()) });
    }
    let mut checkpoints: Vec<_> = opened?.into_iter().map(ready).collect();
    let series = if addresses == demo::ADDRESSES {
        for address in demo::OTHERS {
            checkpoints.push(ready(reading.open_other(address.as_ref())?));
        }
        Some(Series::new(inputs(&[demo::RUN.into()])).into())
    } else if checkpoints.len() >= LEAST_IN_SERIES && !is_merge_check(&checkpoints) {
        Some(line_up(&checkpoints, importance))
    } else {
        None
    };
    Ok(Opened { checkpoints, series })
}

/// Opens `addresses` if each is a model or a folder with only a tokenizer, and at least one is such a folder.
fn with_lone_tokenizers(addresses: &[OsString], reading: &Reading) -> Option<Vec<Checkpoint>> {
    let open = |address: &OsString| match reading.open_other(address) {
        Err(Error::Failed(cause)) => {
            // If there is a `config.json`, the missing weights are the error to report.
            let mut tokenizer =
                Checkpoint::open_tokenizer(address).ok()?.filter(|it| it.config().is_null())?;
            tokenizer
                .problems
                .push(Problem::warning(Code::MissingShard, format!("only a tokenizer is open: {cause}")));
            Some(tokenizer)
        }
        opened => opened.ok(),
    };
    let all: Vec<Checkpoint> = addresses.iter().map(open).collect::<Option<_>>()?;
    all.iter().any(|checkpoint| checkpoint.files.is_empty()).then_some(all)
}

/// Returns the error that leads to the library of `folder`.
fn several_in(folder: &Path) -> Error {
    let choices = library::nearest_models(folder).iter().map(|path| path.display().to_string()).collect();
    Error::Several { folder: folder.display().to_string(), choices }
}

/// Returns whether these are a base, an adapter, and the model that merging them should give.
pub fn is_merge_check(checkpoints: &[Arc<Checkpoint>]) -> bool {
    let are_adapters: Vec<bool> = checkpoints.iter().map(|checkpoint| is_adapter(checkpoint)).collect();
    are_adapters == [false, true, false]
}

/// Returns a series of `checkpoints`. Steps of a run are each compared with the one before. Other models, and adapters
/// that follow their base, are compared with the first.
pub fn line_up(checkpoints: &[Arc<Checkpoint>], importance: Option<Arc<ImportanceMatrix>>) -> Arc<Series> {
    let paths = checkpoints.iter().map(|checkpoint| checkpoint.address().into()).collect();
    let inputs =
        SeriesInputs { paths, options: checkpoints[0].options().clone(), reference: None, importance };
    let series = Series::new(inputs.clone());
    let has_steps = series.table().columns.iter().any(|column| column.step.number.is_some());
    let follow_their_base = !is_adapter(&checkpoints[0]) && checkpoints.iter().any(|later| is_adapter(later));
    if has_steps && !follow_their_base {
        return series.into();
    }
    Series::new(SeriesInputs { reference: Some(checkpoints[0].clone()), ..inputs }).into()
}

/// Opens the last step that can be opened. The other screens need a model, and a run has too many to open them all.
fn last_whole_step(series: &Series) -> Result<Arc<Checkpoint>> {
    let mut first_failure = None;
    for column in series.table().columns.iter().rev() {
        match series.open_step(&column.step.address) {
            Ok(checkpoint) => return Ok(ready(checkpoint)),
            Err(cause) => first_failure = Some(cause),
        }
    }
    Err(first_failure.unwrap_or_else(|| failure!("the run has no checkpoints")))
}

/// Returns a job that opens one step of `series` as the current model, at the tensor of this name.
pub fn step(series: &Series, address: OsString, tensor: Option<String>) -> Job {
    let options = series.inputs.options.clone();
    Job::at_once("open the checkpoint", move |_| {
        Ok(JobOutcome::Stepped(ready(crate::description::optimizer::open(&address, &options)?), tensor))
    })
}
