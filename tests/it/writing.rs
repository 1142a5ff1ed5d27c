//! Folders, shards and edits.
