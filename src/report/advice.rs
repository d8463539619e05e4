//! The setting to change in the library that a User-Agent names.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::engine::rules::Finding;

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
    let is_herd = finding.rule == "synchronized_retries" && finding.client.is_some();
    let agent = finding.sample.first().and_then(|attempt| attempt.user_agent.as_deref());
    if let Some(library) = agent.filter(|_| is_about_backoff || is_herd).and_then(library) {
        let setting =
            library.when_nested.as_ref().filter(|_| finding.rule == "nested_retries").unwrap_or(&library.setting);
        finding.action = format!("{} For {}: {setting}", finding.action, library.name);
    }
}
