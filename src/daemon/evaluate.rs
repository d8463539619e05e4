//! The loop that judges the last hour and moves the alerts on.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;

use super::alerts::Condition;
use super::conditions::{DAEMON_PROBLEM, SOURCE_SILENT, Verdicts, own_condition};
use super::views::{Recent, View};
use super::{Daemon, wall_clock};
use crate::request::{Micros, SECOND};
use crate::words;

const INTERVAL: Duration = Duration::from_secs(1);
/// A source that has been silent for a day was retired, and its alert ends.
const GIVEN_UP_AFTER: Micros = 86_400 * SECOND;
const SAVE_INTERVAL: Duration = Duration::from_secs(30);

pub async fn run(daemon: Arc<Daemon>) {
    let (mut recent, mut judged, mut saved_at, mut is_unsaved) =
        (Recent::default(), None::<(Arc<View>, Verdicts)>, Instant::now(), false);
    while !daemon.is_stopping() {
        let began = Instant::now();
        let outcome = AssertUnwindSafe(judge(&daemon, &mut recent, &mut judged)).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("an internal error; see the daemon's stderr")));
        let is_judged = outcome.is_ok();
        daemon.set_problem("evaluation", outcome.err().map(|error| format!("the rules cannot run: {error:#}")));

        let (wall, config, nothing) = (wall_clock(), daemon.settings().job.config.clone(), Verdicts::default());
        let own = own_conditions(&daemon, wall);
        let (changes, firing) = {
            let mut state = daemon.state.lock();
            let is_live = is_judged && state.is_live(wall, config.daemon.lateness.micros());
            let verdicts = judged.as_ref().map_or(&nothing, |(_, verdicts)| verdicts);
            (verdicts.step(&mut state.alerts, wall, is_live, own, &config), state.alerts.firing(wall))
        };
        changes
            .iter()
            .for_each(|alert| tracing::info!("{:?} {}: {}", alert.state, alert.rule, words::printable(&alert.summary)));
        daemon.notifiers.announce(&changes, &firing);

        // Saving only once a page is out means that a crash can repeat it, but never lose it.
        is_unsaved |= !changes.is_empty();
        if is_unsaved {
            daemon.notifiers.drain(INTERVAL / 2).await;
        }
        if (is_unsaved || saved_at.elapsed() > SAVE_INTERVAL) && daemon.notifiers.is_idle() {
            let saver = daemon.clone();
            let saved =
                tokio::task::spawn_blocking(move || saver.save_state()).await.map_err(anyhow::Error::from).flatten();
            (saved_at, is_unsaved) = (Instant::now(), saved.is_err());
            daemon.set_problem("saving", saved.err().map(|error| format!("{error:#}")));
        }
        prepare_first_view(&daemon);
        // Resting as long as it worked leaves a busy daemon's cores to the intake.
        tokio::time::sleep(INTERVAL.max(began.elapsed()).min(10 * INTERVAL)).await;
    }
}

async fn judge(
    daemon: &Arc<Daemon>,
    recent: &mut Recent,
    judged: &mut Option<(Arc<View>, Verdicts)>,
) -> anyhow::Result<()> {
    let now = daemon.log_clock();
    let view = daemon.views.refresh(daemon, recent, now).await?;
    daemon.set_problem("files", view.engine.input.failures.first().map(|failure| format!("cannot read {failure}")));
    if judged.as_ref().is_none_or(|(known, _)| !Arc::ptr_eq(known, &view)) {
        *judged = Some((view.clone(), Verdicts::at(now, &view.engine, &view.judgement).await?));
    }
    Ok(())
}

/// A finished export opens at its whole range, so that view is made before anyone asks.
fn prepare_first_view(daemon: &Arc<Daemon>) {
    let span = daemon.default_span();
    if !daemon.state.lock().is_loading && daemon.views.at_hand(daemon, &span).is_none() && !daemon.views.is_making() {
        let daemon = daemon.clone();
        tokio::spawn(async move { daemon.views.covering(&daemon, &span).await.map(drop) });
    }
}

fn own_conditions(daemon: &Daemon, wall: Micros) -> Vec<Condition> {
    let limit = daemon.settings().job.config.daemon.silence_after.micros();
    let mut conditions = Vec::new();
    for (name, source) in daemon.state.lock().sources.iter().filter(|(_, source)| source.was_live) {
        if let Some(heard_at) =
            source.heard_at.filter(|heard_at| (limit..limit + GIVEN_UP_AFTER).contains(&(wall - heard_at)))
        {
            let summary = format!(
                "No readable line from {name} for {}, so its traffic is not being judged.",
                words::duration(((wall - heard_at) / SECOND) as f64)
            );
            conditions.push(own_condition(
                SOURCE_SILENT,
                name,
                summary,
                "Check that the gateway and whatever ships its log are running, and that the log's format has not changed.",
                heard_at,
            ));
        }
    }
    for (part, problem) in
        daemon.problems.lock().iter().filter(|(part, _)| ["store", "evaluation", "clock"].contains(part))
    {
        let condition = own_condition(
            DAEMON_PROBLEM,
            part,
            format!("retryscope is blind: {problem}"),
            "See the dashboard's data health page.",
            wall,
        );
        conditions.push(Condition { pending: 15 * SECOND, ..condition });
    }
    conditions
}
