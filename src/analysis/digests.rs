//! Holds files to the hashes that are recorded for them.
