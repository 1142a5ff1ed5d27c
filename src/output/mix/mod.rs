//! Chooses a type for each tensor of a model.
