//! What can be said to a client: which rules judge its retries, and the setting to change in its library.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::rules::{ACCUSATIONS, Finding, NotJudged};

/// The rule that finds retries which return in waves.
pub const HERD: &str = "synchronized_retries";

#[derive(Deserialize)]
pub struct Library {
    /// Text in the User-Agent, in lower case.
    agent: String,
    pub name: String,
    pub setting: String,
    /// What to set instead when the finding is that layers multiply.
    when_nested: Option<String>,
    /// A vendor's webhook sender, whose retries the receiver cannot change.
    #[serde(default)]
    pub webhook: bool,
}

#[derive(Deserialize)]
struct Libraries {
    library: Vec<Library>,
}

static LIBRARIES: LazyLock<Libraries> =
    LazyLock::new(|| toml::from_str(include_str!("libraries.toml")).expect("a valid list"));

pub fn library(user_agent: &str) -> Option<&'static Library> {
    let user_agent = user_agent.to_lowercase();
    LIBRARIES.library.iter().find(|library| user_agent.contains(&library.agent))
}

/// Adds the library's own setting to a finding's action, where its sample shows the library.
pub fn name_the_setting(finding: &mut Finding) {
    let is_about_backoff = finding.accuses()
        && !["unsafe_retry", "permanent_error_retried", "retry_fan_out"].contains(&finding.rule.as_str());
    let is_herd = finding.rule == HERD && finding.client.is_some();
    let agent = finding.sample.first().and_then(|attempt| attempt.user_agent.as_deref());
    if let Some(library) = agent.filter(|_| is_about_backoff || is_herd).and_then(library) {
        let setting =
            library.when_nested.as_ref().filter(|_| finding.rule == "nested_retries").unwrap_or(&library.setting);
        finding.action = format!("{} For {}: {setting}", finding.action, library.name);
    }
}

/// The rules on how clients retry that could not judge. While there are any, no finding is no acquittal.
pub fn blind_to_conduct(not_judged: &[NotJudged]) -> Vec<&str> {
    let rules = not_judged.iter().map(|entry| entry.rule.as_str());
    rules.filter(|rule| *rule == HERD || ACCUSATIONS.contains(rule)).collect()
}
