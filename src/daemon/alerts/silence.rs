//! Silences keep alerts from being announced for a while. The alerts still fire and resolve.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::{Alert, Alerts};
use crate::model::time::Micros;

/// A field that is left out matches every alert.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
pub struct SilenceMatcher {
    pub rule: Option<String>,
    pub host: Option<String>,
    #[serde(default)]
    pub subject: Option<String>,
}

impl SilenceMatcher {
    pub fn matches(&self, alert: &Alert) -> bool {
        self.rule.as_ref().is_none_or(|rule| *rule == alert.rule)
            && (self.host.is_none() || self.host == alert.host)
            && (self.subject.is_none() || self.subject == alert.subject)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct Silence {
    pub id: u64,
    pub matcher: SilenceMatcher,
    pub until: Micros,
    pub comment: String,
}

impl Alerts {
    /// Returns the silence's id. `until` is on the clock that [`Alerts::step`] is given.
    pub fn silence(&mut self, matcher: SilenceMatcher, until: Micros, comment: String) -> u64 {
        self.last_silence_id += 1;
        self.silences.push(Silence { id: self.last_silence_id, matcher, until, comment });
        self.mark_silenced();
        self.last_silence_id
    }

    /// Returns whether there was such a silence.
    pub fn unsilence(&mut self, id: u64) -> bool {
        let before = self.silences.len();
        self.silences.retain(|silence| silence.id != id);
        self.mark_silenced();
        self.silences.len() < before
    }

    /// The silences in force at `now`.
    pub fn silences(&self, now: Micros) -> Vec<Silence> {
        self.silences.iter().filter(|silence| silence.until > now).cloned().collect()
    }

    pub(super) fn mark_silenced(&mut self) {
        for open in &mut self.open {
            open.alert.silenced = self.silences.iter().any(|silence| silence.matcher.matches(&open.alert));
        }
    }
}
