//! The loop that judges the last hour and moves the alerts on.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;

use super::alerts::Condition;
use super::conditions::{Coverage, DAEMON_PROBLEM, Present, SOURCE_SILENT, SOURCE_UNREADABLE, Verdicts, own_condition};
use super::sources::{ClockGroup, Lapse, Status};
use super::views::{HORIZON, Recent, View};
use super::{Component, Daemon, wall_clock};
use crate::model::time::{ALWAYS, MINUTE, Micros, SECOND};
use crate::words;

const INTERVAL: Duration = Duration::from_secs(1);
const SAVE_INTERVAL: Duration = Duration::from_secs(30);
/// How long a problem of the daemon's own, or a stretch of unreadable lines, must last to be an alert.
const PROBLEM_HOLD: Micros = 15 * SECOND;

/// What is kept of a clock group from one evaluation to the next.
#[derive(Default)]
struct GroupMemory {
    recent: Recent,
    cached: Option<CachedVerdicts>,
}

/// Verdicts, which stay true as long as neither the view nor the clocks change.
struct CachedVerdicts {
    view: Arc<View>,
    present: Present,
    verdicts: Verdicts,
}

/// The key of a group is the list of tracks that it leaves out, which are those on other clocks.
type GroupMemories = BTreeMap<Vec<(String, u8)>, GroupMemory>;

pub async fn run(daemon: Arc<Daemon>) {
    let mut judged = GroupMemories::new();
    let mut saved_at = Instant::now();
    let mut is_unsaved = false;
    while !daemon.is_stopping() {
        let began = Instant::now();
        let groups = daemon.state.lock().sources.clock_groups(wall_clock(), HORIZON);
        let outcome = AssertUnwindSafe(judge(&daemon, &groups, &mut judged)).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("an internal error; see the daemon's stderr")));
        let problem = outcome.as_ref().err().map(|error| format!("the rules cannot run: {error:#}"));
        daemon.set_problem(Component::Evaluation, problem);
        is_unsaved |= move_alerts(&daemon, outcome.as_ref().ok(), !groups.is_empty());

        // Saving only once a page is out means that a crash can repeat it, but never lose it.
        if is_unsaved {
            daemon.notifiers.drain(INTERVAL / 2).await;
        }
        if (is_unsaved || saved_at.elapsed() > SAVE_INTERVAL) && daemon.notifiers.is_idle() {
            let saved = daemon.save_state_in_background().await;
            saved_at = Instant::now();
            is_unsaved = saved.is_err();
            daemon.set_problem(Component::Saving, saved.err().map(|error| format!("{error:#}")));
        }
        prepare_first_view(&daemon);
        // The loop rests for as long as it has worked, which leaves a busy daemon's cores to the intake.
        tokio::time::sleep(INTERVAL.max(began.elapsed()).min(10 * INTERVAL)).await;
    }
}

/// Judges each group on its own clock. With none, the dashboard's view is still kept up to date.
async fn judge(daemon: &Arc<Daemon>, groups: &[ClockGroup], judged: &mut GroupMemories) -> anyhow::Result<Verdicts> {
    let now = daemon.log_clock();
    let standing_still = [ClockGroup { present: Present { slowest: now, newest: now }, without: Vec::new() }];
    let groups = if groups.is_empty() { &standing_still } else { groups };
    let changes = daemon.views.take_changes(daemon);
    // The changes can be taken only once. If this evaluation fails, the slices that have not seen them are dropped
    // too, so that the next one starts afresh.
    let mut earlier = std::mem::take(judged);
    let mut all = Verdicts::default();
    for (index, group) in groups.iter().enumerate() {
        let mut state = earlier.remove(&group.without).unwrap_or_default();
        let view = state.recent.refresh(daemon, group, &changes).await?;
        if index == 0 {
            daemon.views.set_recent(view.clone());
            daemon.set_problem(
                Component::Files,
                view.engine.input.failures.first().map(|failure| format!("cannot read {failure}")),
            );
        }
        let verdicts = match state.cached.take() {
            Some(cached) if Arc::ptr_eq(&cached.view, &view) && cached.present == group.present => cached.verdicts,
            _ => {
                let engine = daemon.with_lines_of(&view.engine, &(group.present.slowest - 5 * MINUTE..ALWAYS.end));
                Verdicts::at(group.present, &engine, &daemon.settings().rules, &view.judgement).await?
            }
        };
        all.merge(&verdicts);
        state.cached = Some(CachedVerdicts { view, present: group.present, verdicts });
        judged.insert(group.without.clone(), state);
    }
    Ok(all)
}

/// Announces what has changed, and says whether anything has.
fn move_alerts(daemon: &Daemon, verdicts: Option<&Verdicts>, has_live_log: bool) -> bool {
    let wall = wall_clock();
    let config = daemon.settings().job.config.clone();
    let lapses = daemon.state.lock().sources.lapses(wall, &config.daemon);
    let coverage = match verdicts {
        Some(_) if has_live_log && lapses.is_empty() => Coverage::Whole,
        Some(_) if has_live_log => Coverage::Partial,
        _ => Coverage::Nothing,
    };
    let mut own: Vec<Condition> = lapses.into_iter().filter(|lapse| lapse.is_alarming).map(condition_of).collect();
    for (&part, problem) in daemon.problems.lock().iter().filter(|(part, _)| part.blinds()) {
        let summary = format!("retryscope is blind: {problem}");
        let condition =
            own_condition(DAEMON_PROBLEM, part.into(), summary, "See the dashboard's data health page.", wall);
        own.push(Condition { pending: PROBLEM_HOLD, ..condition });
    }
    let mut state = daemon.state.lock();
    let no_verdicts = Verdicts::default();
    let verdicts = verdicts.unwrap_or(&no_verdicts);
    let changes = verdicts.step(&mut state.alerts, wall, coverage, own, &config);
    let firing = state.alerts.firing(wall);
    drop(state);
    for alert in changes.iter().filter(|alert| !alert.is_superseded) {
        tracing::info!("{:?} {}: {}", alert.state, alert.rule, words::printable(&alert.summary));
    }
    daemon.notifiers.announce(&changes, &firing);
    !changes.is_empty()
}

fn condition_of(lapse: Lapse) -> Condition {
    let Lapse { subject, status, summary, began, .. } = lapse;
    if status == Status::Unreadable {
        let action = "The log's format has probably changed. The dashboard's data health page shows the skipped lines.";
        return Condition {
            pending: PROBLEM_HOLD,
            ..own_condition(SOURCE_UNREADABLE, &subject, summary, action, began)
        };
    }
    let action =
        "Check that the gateway and whatever ships its log are running, and that the log's format has not changed.";
    own_condition(SOURCE_SILENT, &subject, summary, action, began)
}

/// A finished export opens at its whole range, so that view is made before anyone asks.
fn prepare_first_view(daemon: &Arc<Daemon>) {
    let span = daemon.default_span();
    if span == ALWAYS && daemon.views.at_hand(daemon, &span).is_none() && !daemon.views.is_making() {
        let daemon = daemon.clone();
        tokio::spawn(async move { daemon.views.covering(&daemon, &span).await.map(drop) });
    }
}
