//! Tests that run the real binary in a scratch folder. They need Rust alone.

mod accuracy;
mod bad_input;
mod commands;
mod configuration;
mod copies;
mod daemon;
mod datasets;
mod docs;
mod explain;
mod formats;
mod fuzz;
mod invariance;
mod layout;
mod judgements;
mod manual;
mod own_rules;
mod rollups;
mod rules;
mod s3;
mod safety;
mod saved_files;
mod shell;
mod snapshots;
mod spellings;
mod support;
mod telemetry;
