//! Tests that run the real binary in a scratch folder. They need Rust alone.

mod accuracy;
mod bad_input;
mod commands;
mod configuration;
mod daemon;
mod datasets;
mod docs;
mod formats;
mod fuzz;
mod invariance;
mod rollups;
mod rules;
mod safety;
mod saved_files;
mod support;
mod telemetry;
