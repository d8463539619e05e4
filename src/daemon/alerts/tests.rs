//! Tests of the alerts' state machine, with times given as plain numbers.

use super::AlertState::{Firing, Pending, Resolved};
use super::*;
use crate::model::finding::Severity::{Critical, Warning};

const KEEP_FIRING: Micros = 60;

fn storm(severity: Severity) -> Condition {
    Condition { rule: "retry_storm".into(), host: Some("api".into()), severity, ..Condition::default() }
}

fn step(alerts: &mut Alerts, now: Micros, active: &[Condition]) -> Vec<AlertState> {
    alerts.step(now, active, &|_, _| true, KEEP_FIRING).iter().map(|alert| alert.state).collect()
}

#[test]
fn a_condition_must_hold_without_a_break_before_it_fires() {
    let mut alerts = Alerts::default();
    let held = [Condition { pending: 30, ..storm(Warning) }];
    assert_eq!(step(&mut alerts, 0, &held), []);
    assert_eq!(alerts.list()[0].state, Pending);
    assert_eq!(step(&mut alerts, 10, &[]), []);
    assert!(alerts.list().is_empty());
    assert_eq!(step(&mut alerts, 20, &held), []);
    assert_eq!(step(&mut alerts, 49, &held), []);
    assert_eq!(step(&mut alerts, 50, &held), [Firing]);
}

#[test]
fn a_flapping_condition_is_one_alert() {
    let mut alerts = Alerts::default();
    assert_eq!(step(&mut alerts, 0, &[storm(Warning)]), [Firing]);
    assert_eq!(step(&mut alerts, 10, &[]), []);
    assert_eq!(step(&mut alerts, 60, &[storm(Warning)]), []);
    assert_eq!(step(&mut alerts, 70, &[]), []);
    assert_eq!(step(&mut alerts, 129, &[]), []);
    assert_eq!(step(&mut alerts, 130, &[]), [Resolved]);
    assert_eq!((alerts.list()[0].fired_at, alerts.list()[0].resolved_at), (Some(0), Some(130)));
}

#[test]
fn it_escalates_once() {
    let mut alerts = Alerts::default();
    step(&mut alerts, 0, &[storm(Warning)]);
    assert_eq!(step(&mut alerts, 1, &[storm(Warning), storm(Critical)]), [Firing, Resolved]);
    assert_eq!(step(&mut alerts, 2, &[storm(Warning)]), []);
    assert_eq!(step(&mut alerts, 3, &[storm(Critical)]), []);
    assert_eq!(alerts.list().len(), 1);
}

#[test]
fn an_alert_that_escalates_in_silence_resolves_as_its_receivers_know_it() {
    let mut alerts = Alerts::default();
    step(&mut alerts, 0, &[storm(Warning)]);
    alerts.silence(SilenceMatcher::default(), 1000, String::new());
    assert_eq!(step(&mut alerts, 1, &[storm(Critical)]), []);
    let resolved = alerts.step(2, &[], &|_, _| true, 0);
    assert_eq!((resolved[0].state, resolved[0].severity), (Resolved, Warning));
}

#[test]
fn a_rule_that_was_not_judged_changes_nothing() {
    let mut alerts = Alerts::default();
    step(&mut alerts, 0, &[storm(Warning), Condition { host: None, pending: 30, ..storm(Warning) }]);
    let before = alerts.clone();
    for now in [100, 1000] {
        assert!(alerts.step(now, &[], &|_, _| false, KEEP_FIRING).is_empty());
    }
    assert_eq!(alerts, before);
}

#[test]
fn an_alert_that_outlives_its_silence_is_announced() {
    let mut alerts = Alerts::default();
    alerts.silence(SilenceMatcher { host: Some("api".into()), ..SilenceMatcher::default() }, 100, "load test".into());
    let active = [storm(Warning), Condition { host: Some("search".into()), ..storm(Warning) }];
    assert_eq!(step(&mut alerts, 0, &active), [Firing]);
    assert_eq!((alerts.firing(99).len(), alerts.firing(100).len()), (1, 2));
    assert_eq!(step(&mut alerts, 100, &active), [Firing]);
    assert!(alerts.silences(100).is_empty());
}

#[test]
fn a_resolution_goes_out_only_if_the_alert_did() {
    let mut alerts = Alerts::default();
    step(&mut alerts, 0, &[storm(Warning)]);
    let id = alerts.silence(SilenceMatcher::default(), 1000, String::new());
    assert!(alerts.list()[0].silenced);
    step(&mut alerts, 10, &[]);
    assert_eq!(step(&mut alerts, 70, &[]), [Resolved]);
    assert_eq!(step(&mut alerts, 80, &[storm(Warning)]), []);
    step(&mut alerts, 90, &[]);
    assert_eq!(step(&mut alerts, 150, &[]), []);
    assert!(alerts.unsilence(id));
    assert!(!alerts.unsilence(id));
}

#[test]
fn a_restart_pages_nobody_again() {
    let mut alerts = Alerts::default();
    step(&mut alerts, 0, &[storm(Critical)]);
    let mut restored: Alerts = serde_json::from_str(&serde_json::to_string(&alerts).unwrap()).unwrap();
    assert_eq!(step(&mut restored, 500, &[storm(Critical)]), []);
    assert_eq!(restored.firing(500).len(), 1);
}

#[test]
fn only_the_latest_resolved_alerts_are_kept() {
    let mut alerts = Alerts::default();
    for now in 0..300 {
        alerts.step(now, &[storm(Warning)], &|_, _| true, 0);
        alerts.step(now, &[], &|_, _| true, 0);
    }
    assert_eq!((alerts.list().len(), alerts.list()[0].resolved_at), (RESOLVED_KEPT, Some(299)));
}

#[test]
fn severities_are_stored_by_name() {
    let mut alerts = Alerts::default();
    step(&mut alerts, 0, &[storm(Warning)]);
    alerts.silence(SilenceMatcher::default(), 1000, String::new());
    step(&mut alerts, 1, &[storm(Critical)]);
    let stored = serde_json::to_value(&alerts).unwrap();
    assert_eq!(stored["open"][0]["alert"]["severity"], "critical");
    assert_eq!(stored["open"][0]["outdated_severity"], "warning");
}
