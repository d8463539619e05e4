//! Finds retry storms in gateway logs and client telemetry.
//!
//! A line's path: [`ingest`] parses it into a [`request::Request`]; [`link`] says whether that repeats a failure;
//! [`engine`] counts the result into Arrow tables and runs the SQL rules over them; and [`report`] puts the findings into words.
//! [`job`] drives one such run, for the commands in [`cli`] and for the [`daemon`], which turns findings into alerts.

pub mod cli;
pub mod config;
pub mod daemon;
pub mod engine;
mod hints;
pub mod ingest;
pub mod job;
pub mod link;
pub mod report;
pub mod request;
pub mod simulate;
pub mod store;
pub mod suggest;
pub mod web;
pub mod words;
