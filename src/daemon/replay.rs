//! Runs an old log through the alert logic, showing the rules only what had been written at each moment.

use std::sync::Arc;

use super::alerts::{Alert, AlertState, Alerts};
use super::conditions::{Verdicts, alerting_rules};
use super::views::HORIZON;
use crate::engine::rules::{Finding, Rules};
use crate::engine::tables::Tables;
use crate::engine::{Engine, Judgement, Workload, slice_of};
use crate::job::{Derived, Job};
use crate::request::{MINUTE, Micros, SECOND};

const STEP: Micros = 5 * SECOND;
/// In the middle of a long incident little changes, so the steps are longer.
const LONG_STEP: Micros = MINUTE;
const EDGE: Micros = 3 * MINUTE;

/// Each change that would have been announced, and when. `whole` and `judgement` are of the whole log, derived by `job`.
pub async fn replay(
    job: &Job,
    whole: &Engine,
    judgement: &Judgement,
    rules: &Rules,
) -> anyhow::Result<Vec<(Micros, Alert)>> {
    let is_alerting = |rule: &str| alerting_rules(&job.config).any(|alerting| alerting == rule);
    let spans = judgement
        .findings
        .iter()
        .filter(|it| is_alerting(&it.rule))
        .map(|it| (it.from.as_microsecond(), it.to.as_microsecond()));
    let (spans, log_end): (Vec<_>, _) = (spans.collect(), whole.input.span.map_or(0, |(_, last)| last));
    let rules = Rules {
        all: rules.all.iter().filter(|rule| is_alerting(&rule.file.name)).cloned().collect(),
        needs: rules.needs.clone(),
    };
    let (mut alerts, mut announced, mut now) = (Alerts::default(), Vec::new(), Micros::MIN);
    loop {
        let is_open = alerts.list().iter().any(|alert| alert.state != AlertState::Resolved);
        let is_near_edge =
            spans.iter().any(|(from, to)| now < from + EDGE && now >= *from || now > to - EDGE && now < to + 2 * EDGE);
        let next_start = spans.iter().filter(|(_, to)| *to > now).map(|(from, _)| from / STEP * STEP).min();
        let step = now.saturating_add(if is_near_edge { STEP } else { LONG_STEP });
        let next = match next_start {
            Some(start) if start > now => {
                if is_open {
                    step.min(start)
                } else {
                    start
                }
            }
            Some(_) => step,
            None if is_open => step,
            None => break,
        };
        if now >= log_end {
            break;
        }
        now = next.min(log_end);
        let tables = Tables { shown: Some(slice_of(now - HORIZON)..now), ..Tables::clone(&whole.tables) };
        let engine =
            job.engine(Derived { tables, tally: Arc::unwrap_or_clone(whole.input.clone()) }, Workload::Rules).await?;
        let mut so_far = engine.judge(&rules).await?;
        // Accusations only name the clients in a page, so those of the whole log serve at every step.
        let has_begun = |finding: &&Finding| {
            finding.accuses()
                && !is_alerting(&finding.rule)
                && finding.from.as_microsecond() < now
                && finding.to.as_microsecond() >= now - EDGE
        };
        so_far.findings.extend(judgement.findings.iter().filter(has_begun).cloned());
        let verdicts = Verdicts::at(now, &engine, &so_far).await?;
        announced.extend(
            verdicts.step(&mut alerts, now, true, Vec::new(), &job.config).into_iter().map(|alert| (now, alert)),
        );
    }
    Ok(announced)
}
