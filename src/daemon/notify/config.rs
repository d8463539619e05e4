//! A `[[notifiers]]` table of `retryscope.toml`.

use std::fmt;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NotifierKind {
    Alertmanager,
    Webhook,
    Slack,
}

impl NotifierKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Alertmanager => "alertmanager",
            Self::Webhook => "webhook",
            Self::Slack => "slack",
        }
    }
}

/// One receiver. Each instance of an Alertmanager cluster needs a table of its own.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NotifierConfig {
    pub kind: NotifierKind,
    pub url: Option<String>,
    /// The environment variable that holds the URL.
    pub url_env: Option<String>,
    /// The environment variable that holds a bearer token.
    pub token_env: Option<String>,
}

/// Shows the kind alone: a webhook's URL is its password.
impl fmt::Debug for NotifierConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("NotifierConfig").field("kind", &self.kind).finish_non_exhaustive()
    }
}
