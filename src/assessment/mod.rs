//! What headers and side files say of a model as a whole: what is wrong with it, and how its settings differ from
//! those of another model.

mod findings;
mod settings;

pub use findings::{against_settings, findings};
pub use settings::{SettingDifference, SettingsComparison, compare_settings, start_changes_base};
