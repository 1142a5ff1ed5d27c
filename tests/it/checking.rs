//! What `check` finds.
