//! `serve --demo`: plays a storm in real time, over and over.

use std::sync::Arc;
use std::time::Duration;

use super::intake::Payload;
use super::{Daemon, wall_clock};
use crate::model::time::SECOND;
use crate::simulate::{Scenario, Simulation, Style};

/// The first play starts this far in, so that the storm is under way when the page opens.
const HEAD_START_SECONDS: i64 = 105;

pub fn scenario() -> anyhow::Result<Scenario> {
    Ok(Scenario::parse(include_str!("../../fixtures/storm.toml"))?)
}

pub async fn play(daemon: Arc<Daemon>, mut scenario: Scenario) {
    scenario.start = wall_clock() / SECOND - HEAD_START_SECONDS;
    while !daemon.is_stopping() {
        let mut simulation = Simulation::new(&scenario);
        let mut lines = Vec::new();
        while let Some(record) = simulation.next() {
            while record.ended_at > wall_clock() {
                if !lines.is_empty()
                    && let Some(room) = daemon.intake.reserve(lines.len())
                {
                    let payload = Payload::Text(std::mem::take(&mut lines).into());
                    daemon.intake.submit("demo", "demo", payload, room).await;
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            simulation.write(&record, Style::Json, &mut lines);
        }
        scenario.start = wall_clock() / SECOND;
        scenario.seed += 1;
    }
}
