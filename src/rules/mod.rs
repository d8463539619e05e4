//! Rules: SQL files whose rows become findings.

mod finding;
mod judge;

use std::sync::Arc;

use anyhow::{Context, bail};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::config::Config;
use crate::model::field::{Field, FieldSet};
use crate::model::tally::Tally;
use crate::parse::UPSTREAM_FIELDS;
use crate::parse::decode::wait::WAIT_FIELDS;
use crate::sql::catalog::VIEWS;
use crate::sql::files;
use crate::sql::files::{SqlFile, tables_in};
use crate::suggest;
pub use finding::{Finding, SampleAttempt, Severity, findings_table, settle};
pub use judge::Judgement;

/// The rules that say a client retries badly. Others are about quotas, herds or the server.
pub const ACCUSATIONS: [&str; 8] = [
    "hammering",
    "retry_after_ignored",
    "fixed_interval",
    "unbounded_retries",
    "nested_retries",
    "retry_fan_out",
    "permanent_error_retried",
    "unsafe_retry",
];

#[derive(Clone, Debug, Serialize)]
pub struct NotJudged {
    pub rule: String,
    pub reason: String,
    /// The rule's SQL failed; otherwise the log lacks something.
    pub failed: bool,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub file: SqlFile,
    /// With its settings filled in.
    pub sql: String,
    pub tables: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub all: Vec<Arc<Rule>>,
}

/// What a rule can ask of a log, and what to say when the log lacks it.
const REQUIREMENTS: [(&str, &str); 10] = [
    ("wait", "the log has no Retry-After field"),
    ("subsecond", "the log's stamps are whole seconds"),
    ("idempotency_key", "the log has no Idempotency-Key field"),
    ("operation_id", "the log has no operation id or idempotency key"),
    ("client", "the log names no client and no address"),
    ("org", "the log has no org field"),
    ("user_agent", "the log has no User-Agent or deployment"),
    ("upstream", "the log does not show the gateway's upstream tries"),
    ("error_code", "the log has no field for the body's error code"),
    ("events", "there are no client events"),
];

impl Rules {
    pub fn load(config: &Config) -> anyhow::Result<Self> {
        let files = files::with_users("rules", config.rules_dir.as_deref())?;
        let known = || files.iter().chain(VIEWS.iter()).map(|file| file.name.as_str());
        let mut named = config.rules.keys().chain(&config.disabled_rules).chain(&config.daemon.alert_on);
        if let Some(name) = named.find(|name| known().all(|known| known != *name)) {
            bail!("{}: there is no rule `{name}`.{}", config.position_of(&[name]), suggest::hint(name, known()));
        }
        let mut rules = Self { all: Vec::new() };
        for file in files.into_iter().filter(|file| !config.disabled_rules.contains(&file.name)) {
            let sql = file.with_settings(config)?;
            let requirements = || REQUIREMENTS.iter().map(|(name, _)| *name);
            if let Some(need) = needs_of(&file).find(|need| requirements().all(|known| known != *need)) {
                bail!("rule `{}` needs `{need}`, which is unknown.{}", file.name, suggest::hint(need, requirements()));
            }
            let tables = tables_in(&sql);
            rules.all.push(Arc::new(Rule { file, sql, tables }));
        }
        Ok(rules)
    }
}

fn needs_of(file: &SqlFile) -> impl Iterator<Item = &str> {
    file.get("needs").split(',').map(str::trim).filter(|need| !need.is_empty())
}

impl Rule {
    /// Why this input cannot show what the rule looks for, if it cannot.
    pub fn blind_spot(&self, input: &Tally, config: &Config) -> Option<&'static str> {
        let logged: FieldSet = input.fields.iter().collect();
        let logs = |fields: &[Field]| fields.iter().any(|&field| logged.contains(field));
        let is_met = |need: &str| match need {
            "wait" => !logged.is_disjoint(WAIT_FIELDS) || config.stated_wait.is_some(),
            "subsecond" => input.subsecond,
            "idempotency_key" => logs(&[Field::IdempotencyKey]),
            "operation_id" => logs(&[Field::IdempotencyKey, Field::OperationId]),
            "client" => logs(&[
                Field::Client,
                Field::Secret,
                Field::ChosenClient,
                Field::ChosenSecret,
                Field::Ip,
                Field::ForwardedFor,
                Field::Service,
            ]),
            "org" => logs(&[Field::Org]),
            "user_agent" => logs(&[Field::UserAgent, Field::Deployment]),
            "upstream" => !logged.is_disjoint(UPSTREAM_FIELDS),
            "error_code" => logs(&[Field::ErrorCode]),
            _ => input.events > 0,
        };
        let counters_suffice = |table: &String| {
            ["timeline", "host_load", "place_load", "incidents", "client_metrics"].contains(&table.as_str())
        };
        if input.requests + input.events == 0 && !self.tables.iter().any(counters_suffice) {
            return Some("metrics do not show single requests");
        }
        let lacking = needs_of(&self.file).find(|need| !is_met(need))?;
        REQUIREMENTS.iter().find(|(name, _)| *name == lacking).map(|(_, reason)| *reason)
    }

    /// Makes a finding of a row. The columns that it does not know are its evidence.
    pub fn finding(&self, mut row: Map<String, Value>) -> anyhow::Result<Finding> {
        let summary =
            fill(row.get("summary").and_then(Value::as_str).map_or(self.file.get("summary"), |_| "{summary}"), &row);
        let action = fill(row.get("action").and_then(Value::as_str).map_or(self.file.get("fix"), |_| "{action}"), &row);
        let mut take = |name: &str| row.shift_remove(name).filter(|value| !value.is_null());
        let mut time = |name: &str| -> anyhow::Result<Timestamp> {
            let text = take(name).with_context(|| format!("it must select a timestamp named `{name}`"))?;
            let text = text.as_str().unwrap_or_default();
            text.parse()
                .or_else(|_| format!("{text}Z").parse())
                .with_context(|| format!("`{name}` must be a timestamp"))
        };
        let from = time("began")?;
        let to = time("ended")?;
        let severity = take("severity").map(serde_json::from_value).transpose().context("its severity")?;
        let mut text =
            |name: &str| take(name).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        let client = text("client");
        let side = text("side");
        let owner = text("owner");
        let _ = text("summary");
        let _ = text("action");
        Ok(Finding {
            rule: self.file.name.clone(),
            severity: severity.unwrap_or_default(),
            owner: owner.unwrap_or_else(|| {
                Some(self.file.get("owner")).filter(|owner| !owner.is_empty()).unwrap_or("both").to_owned()
            }),
            client,
            from,
            to,
            basis: if take("observed") == Some(Value::Bool(true)) { "observed" } else { "inferred" },
            summary: if summary.is_empty() { self.file.get("finds").to_owned() } else { summary },
            action,
            sample: Vec::new(),
            sample_operation: take("sample").and_then(|value| value.as_i64()),
            from_client_side: side.as_deref() == Some("client"),
            evidence: row,
        })
    }
}

/// Replaces each `{column}` in a template with the row's value. The values are never read as templates.
fn fill(template: &str, row: &Map<String, Value>) -> String {
    let mut pieces = template.split('{');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').and_then(|(name, rest)| Some((row.get(name)?, rest))) {
            Some((Value::String(value), rest)) => text.extend([value, rest]),
            Some((Value::Number(value), rest)) => {
                text.extend([&crate::words::number(value.as_f64().unwrap_or(0.0)), rest])
            }
            Some((Value::Null, rest)) => text.push_str(rest),
            Some((value, rest)) => text.extend([&value.to_string(), rest]),
            None => text.extend(["{", piece]),
        }
    }
    text.truncate(text.trim_end().len());
    text
}
