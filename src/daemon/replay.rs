//! Runs an old log through the alert logic, showing the rules only what had been written at each moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::alerts::{Alert, AlertState, Alerts};
use super::conditions::{Coverage, Present, Verdicts};
use super::views::HORIZON;
use crate::model::finding::Finding;
use crate::model::time::{MINUTE, Micros, SECOND, slice_of};
use crate::pipeline::{Derived, Job};
use crate::rules::{Judgement, Rules};
use crate::sql::tables::Tables;
use crate::sql::{Engine, Workload};

const STEP: Micros = 5 * SECOND;
/// Trouble stays a condition for at least this long, so none can come and go between two judgements so far apart.
const STRIDE: Micros = 30 * SECOND;
/// In the middle of a long incident little changes, so the steps are longer.
const LONG_STEP: Micros = MINUTE;
/// Within this long of the start or the end of a finding, the steps are short.
const EDGE: Micros = 3 * MINUTE;

/// Judges the log as it stood at some moments, and takes it that nothing changed between two that agree.
struct Moments<'a> {
    job: &'a Job,
    whole: &'a Engine,
    judgement: &'a Judgement,
    /// Only those that alert.
    rules: Rules,
    log_end: Micros,
    judged: BTreeMap<Micros, Verdicts>,
}

impl Moments<'_> {
    async fn at(&mut self, now: Micros) -> anyhow::Result<&Verdicts> {
        if !self.judged.contains_key(&now) {
            let tables = Tables { shown: Some(slice_of(now - HORIZON)..now), ..Tables::clone(&self.whole.tables) };
            let derived = Derived { tables, tally: Arc::unwrap_or_clone(self.whole.input.clone()) };
            let engine = self.job.engine(derived, Workload::Rules)?;
            let mut so_far = engine.judge(&self.rules).await?;
            // Accusations only name the clients in a page, so those of the whole log serve at every step.
            let has_begun = |finding: &&Finding| {
                finding.accuses()
                    && !is_alerting(self.job, &self.rules, &finding.rule)
                    && finding.from.as_microsecond() < now
                    && finding.to.as_microsecond() >= now - EDGE
            };
            so_far.findings.extend(self.judgement.findings.iter().filter(has_begun).cloned());
            // An alert shows no sample chain, so none need be fetched.
            so_far.is_sampled = true;
            let present = Present { slowest: now, newest: now };
            self.judged.insert(now, Verdicts::at(present, &engine, &self.rules, &so_far).await?);
        }
        Ok(&self.judged[&now])
    }

    /// Verdicts with the conditions that held at `now`, though perhaps with the figures of a little earlier.
    async fn near(&mut self, now: Micros) -> anyhow::Result<&Verdicts> {
        loop {
            let latest = self.judged.range(now - STRIDE + 1..=now).next_back().map(|(&time, _)| time);
            let Some(before) = latest.filter(|&before| before < now) else { return self.at(now).await };
            let after = self.judged.range(now..).next().map_or((before + STRIDE).min(self.log_end), |(&time, _)| time);
            self.at(after).await?;
            if self.judged[&before].has_conditions_of(&self.judged[&after]) {
                return Ok(&self.judged[&before]);
            }
            self.at((before.midpoint(after) / STEP * STEP).max(now)).await?;
        }
    }
}

fn is_alerting(job: &Job, rules: &Rules, rule: &str) -> bool {
    rules.alerting(&job.config).any(|alerting| alerting == rule)
}

/// The next moment to look at, if any `spans` of findings or open alerts call for one.
fn next_moment(now: Micros, spans: &[(Micros, Micros)], is_open: bool) -> Option<Micros> {
    let is_near_edge =
        spans.iter().any(|(from, to)| now < from + EDGE && now >= *from || now > to - EDGE && now < to + 2 * EDGE);
    let step = now.saturating_add(if is_near_edge { STEP } else { LONG_STEP });
    match spans.iter().filter(|(_, to)| *to > now).map(|(from, _)| from / STEP * STEP).min() {
        Some(start) if start > now && is_open => Some(step.min(start)),
        Some(start) if start > now => Some(start),
        Some(_) => Some(step),
        None => is_open.then_some(step),
    }
}

/// Each change that would have been announced, and when. `whole` and `judgement` are of the whole log, derived by `job`.
pub async fn replay(
    job: &Job,
    whole: &Engine,
    judgement: &Judgement,
    rules: &Rules,
) -> anyhow::Result<Vec<(Micros, Alert)>> {
    let alerting = judgement.findings.iter().filter(|finding| is_alerting(job, rules, &finding.rule));
    let spans: Vec<_> = alerting.map(|finding| (finding.from.as_microsecond(), finding.to.as_microsecond())).collect();
    let all = rules.all.iter().filter(|rule| is_alerting(job, rules, &rule.file.name)).cloned().collect();
    let rules = Rules { all };
    let log_end = whole.input.span.map_or(0, |(_, last)| last);
    let mut moments = Moments { job, whole, judgement, rules, log_end, judged: BTreeMap::new() };
    let mut alerts = Alerts::default();
    let mut announced = Vec::new();
    let mut now = Micros::MIN;
    let is_open = |alerts: &Alerts| alerts.list().iter().any(|alert| alert.state != AlertState::Resolved);
    while let Some(next) = next_moment(now, &spans, is_open(&alerts)).filter(|_| now < log_end) {
        let is_long_step = next.saturating_sub(now) > STEP;
        now = next.min(log_end);
        let step = |verdicts: &Verdicts, alerts: &mut Alerts| {
            verdicts.step(alerts, now, Coverage::Whole, Vec::new(), &job.config)
        };
        // What is announced must have the figures of its own moment.
        let is_quiet = !is_long_step && step(moments.near(now).await?, &mut alerts.clone()).is_empty();
        let verdicts = if is_quiet { moments.near(now).await? } else { moments.at(now).await? };
        announced.extend(step(verdicts, &mut alerts).into_iter().map(|alert| (now, alert)));
    }
    Ok(announced)
}
