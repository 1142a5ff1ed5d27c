//! Low-rank adapters, as a view of their base.
