//! Importance matrices: how much each column of a weight matters.
