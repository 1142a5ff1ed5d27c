//! Settings, vocabularies and conversion.
