//! What rules find: a finding, the order of findings, and their table.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ACCUSATIONS;
use crate::config::Config;
use crate::sql::catalog::FINDING_COLUMNS;
use crate::table::arrays::{batch, timestamps};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    #[default]
    Warning,
    Critical,
}

impl Severity {
    pub fn name(self) -> &'static str {
        ["info", "warning", "critical"][self as usize]
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub rule: String,
    pub severity: Severity,
    pub owner: String,
    pub client: Option<String>,
    pub from: Timestamp,
    pub to: Timestamp,
    pub basis: &'static str,
    pub summary: String,
    pub action: String,
    pub evidence: Map<String, Value>,
    /// The first attempts of one chain that shows it.
    pub sample: Vec<SampleAttempt>,
    #[serde(skip)]
    pub sample_operation: Option<i64>,
    #[serde(skip)]
    pub from_client_side: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SampleAttempt {
    #[serde(skip_serializing)]
    pub operation: i64,
    pub attempt: u32,
    pub started_at: Timestamp,
    pub method: Option<String>,
    pub route: Option<String>,
    pub status: u16,
    pub retry_after: Option<f64>,
    pub gap: Option<f64>,
    pub source: String,
    pub line: u64,
    #[serde(skip_serializing)]
    pub user_agent: Option<String>,
}

impl Finding {
    pub fn accuses(&self) -> bool {
        self.client.is_some() && ACCUSATIONS.contains(&self.rule.as_str())
    }

    /// Whether it counts against its client. Giving up at a cap is what clients are asked to do.
    pub fn is_offence(&self) -> bool {
        self.owner != "server" && self.rule != "retry_budget_exhausted"
    }

    pub fn host(&self) -> Option<&str> {
        self.evidence.get("host")?.as_str()
    }

    /// How many requests the finding rests on, to rank it by.
    pub fn size(&self) -> f64 {
        ["retries", "requests"].iter().find_map(|key| self.evidence.get(*key)?.as_f64()).unwrap_or(0.0)
    }
}

/// Drops what the configuration ignores, and what a client's own telemetry shows better. Puts the worst first.
pub fn settle(findings: &mut Vec<Finding>, config: &Config) {
    let mut observed = BTreeMap::<_, Vec<_>>::new();
    for finding in findings.iter().filter(|finding| finding.from_client_side) {
        observed.entry((finding.rule.clone(), finding.client.clone())).or_default().push((finding.from, finding.to));
    }
    findings.retain(|finding| {
        let overlaps = |spans: &Vec<(Timestamp, Timestamp)>| {
            spans.iter().any(|(from, to)| *from <= finding.to && finding.from <= *to)
        };
        let is_repeat = !finding.from_client_side
            && !observed.is_empty()
            && observed.get(&(finding.rule.clone(), finding.client.clone())).is_some_and(overlaps);
        !is_repeat && !finding.client.as_ref().is_some_and(|client| config.ignore_clients.contains(client))
    });
    findings.sort_by_cached_key(|finding| {
        let worst_first = std::cmp::Reverse((finding.severity, finding.client.is_none(), finding.size() as u64));
        (worst_first, finding.rule.clone(), finding.client.clone(), finding.from, finding.summary.clone())
    });
}

pub fn findings_table(findings: &[Finding]) -> anyhow::Result<RecordBatch> {
    let text = |value: fn(&Finding) -> Option<&str>| {
        Arc::new(findings.iter().map(value).collect::<StringViewArray>()) as ArrayRef
    };
    let time = |value: fn(&Finding) -> Timestamp| {
        timestamps(findings.iter().map(|it| value(it).as_microsecond()).collect::<Vec<_>>())
    };
    let evidence: StringViewArray =
        findings.iter().map(|finding| serde_json::to_string(&finding.evidence).ok()).collect();
    let arrays: [ArrayRef; FINDING_COLUMNS.len()] = [
        text(|finding| Some(&finding.rule)),
        text(|finding| Some(finding.severity.name())),
        text(|finding| Some(&finding.owner)),
        text(|finding| finding.client.as_deref()),
        time(|finding| finding.from),
        time(|finding| finding.to),
        text(|finding| Some(finding.basis)),
        text(|finding| Some(&finding.summary)),
        text(|finding| Some(&finding.action)),
        Arc::new(evidence),
    ];
    Ok(batch(FINDING_COLUMNS.iter().map(|(name, _)| *name).zip(arrays).collect(), findings.len())?)
}
