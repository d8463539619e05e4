//! How a log was understood, what it cannot show, and what to log so that it can.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Context;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::report::SCHEMA_VERSION;
use crate::config::Config;
use crate::format::catalog::{BUILT_IN, Catalog, built_in_file};
use crate::format::definition::{Definition, Stamp};
use crate::model::field::Field;
use crate::model::tally::{Example, Skip, Tally};
use crate::rules::{NotJudged, Rules};

#[derive(Clone, Debug, Serialize)]
pub struct Inspection {
    pub schema_version: u32,
    pub formats: Vec<FormatRead>,
    /// By field, where the formats look for it.
    pub fields: BTreeMap<Field, Vec<String>>,
    pub precision: StampPrecision,
    /// What names a client.
    pub client: String,
    pub lines: u64,
    pub used: u64,
    pub skipped: BTreeMap<Skip, u64>,
    pub skipped_examples: Vec<Example>,
    pub failures: Vec<String>,
    pub not_judged: Vec<NotJudged>,
    pub advice: Vec<LoggingAdvice>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StampPrecision {
    Subsecond,
    Seconds,
}

/// A format that some of the input was read as.
#[derive(Clone, Debug, Serialize)]
pub struct FormatRead {
    pub name: String,
    pub title: Option<String>,
    /// `start` or `end`. A wrapper has none, and nor do metrics and spans.
    pub stamp: Option<&'static str>,
    /// The zone of a stamp that names none.
    pub time_zone: Option<String>,
}

/// How to make one gateway log all that the rules can use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggingAdvice {
    #[serde(default)]
    pub gateway: String,
    pub title: String,
    pub config: Option<String>,
    pub note: Option<String>,
}

pub fn inspect(input: &Tally, catalog: &Catalog, config: &Config) -> anyhow::Result<Inspection> {
    let known = || catalog.0.iter().map(|format| &format.definition);
    let definitions: Vec<&Definition> = known().filter(|it| input.formats.contains(&it.name)).collect();
    let format = |name: &String| {
        let definition = definitions.iter().copied().find(|definition| definition.name == *name);
        let stamped = definition.filter(|definition| places(definition, Field::Status).next().is_some());
        let zone = |definition: &Definition| {
            config.time_zone.as_deref().filter(|_| !definition.utc).unwrap_or("UTC").to_owned()
        };
        FormatRead {
            name: name.clone(),
            title: definition.map(|definition| definition.title.clone()).filter(|title| !title.is_empty()),
            stamp: stamped.map(|definition| stamp(definition, input)),
            time_zone: stamped.map(zone),
        }
    };
    let mut fields = BTreeMap::<Field, Vec<String>>::new();
    for &field in &input.fields {
        let found = fields.entry(field).or_default();
        for place in definitions.iter().flat_map(|definition| places(definition, field)) {
            if !found.contains(&place) {
                found.push(place);
            }
        }
    }
    let mut not_judged = Vec::new();
    for rule in Rules::load(config)?.all {
        if let Some(reason) = rule.blind_spot(input, config) {
            not_judged.push(rule.blind(reason));
        }
    }
    Ok(Inspection {
        schema_version: SCHEMA_VERSION,
        formats: input.formats.iter().map(format).collect(),
        fields,
        precision: if input.subsecond { StampPrecision::Subsecond } else { StampPrecision::Seconds },
        client: client(input, config),
        lines: input.lines,
        used: input.used,
        skipped: input.skipped.clone(),
        skipped_examples: input.examples.clone(),
        failures: crate::model::failure::messages(&input.failures),
        not_judged,
        advice: advice(&definitions)?,
    })
}

/// Where a format looks for a field: positions in a line, a group of its regex, or keys with the best first.
fn places(definition: &Definition, field: Field) -> impl Iterator<Item = String> + use<> {
    static SLOT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{(\w+)(?::\w+)?\}").expect("a valid regex"));
    let name = field.name();
    let mut places = Vec::new();
    for pattern in &definition.patterns {
        let position = SLOT.captures_iter(pattern).position(|slot| slot[1] == *name);
        places.extend(position.map(|index| format!("position {}", index + 1)));
    }
    if definition.regex.as_ref().is_some_and(|regex| regex.contains(&format!("<{name}>"))) {
        places.push(format!("group {name}"));
    }
    let common = BUILT_IN.iter().find(|format| definition.common_keys && format.name == "common");
    for keys in std::iter::once(definition).chain(common).filter_map(|format| format.keys.get(&field)) {
        places.extend(keys.iter().cloned());
    }
    places.into_iter()
}

fn stamp(definition: &Definition, input: &Tally) -> &'static str {
    let has = |field: Field| input.fields.contains(&field) && places(definition, field).next().is_some();
    let is_start = has(Field::Start) || (has(Field::Time) && definition.stamp == Stamp::Start);
    if is_start { "start" } else { "end" }
}

fn client(input: &Tally, config: &Config) -> String {
    if let Some(key) = config.client_key.as_deref().filter(|key| *key != "client") {
        return format!("{key}, as configured");
    }
    let candidates = [
        (&[Field::Client][..], "the client id"),
        (&[Field::Service][..], "the calling service"),
        (&[Field::Secret][..], "the fingerprint of the credential"),
        (&[Field::Ip, Field::ForwardedFor][..], "the address"),
    ];
    let logged = candidates.iter().filter(|(fields, _)| fields.iter().any(|field| input.fields.contains(field)));
    let order: Vec<&str> = logged.map(|(_, words)| *words).collect();
    if order.is_empty() { "nothing, so no client can be accused".to_owned() } else { order.join(", else ") }
}

fn advice(definitions: &[&Definition]) -> anyhow::Result<Vec<LoggingAdvice>> {
    let text = built_in_file("advice/gateways.toml").context("the advice for gateways is missing")?;
    let mut all: BTreeMap<String, LoggingAdvice> = toml::from_str(text)?;
    let mut advice = Vec::new();
    for definition in definitions {
        let pasted = [("nginx", &definition.nginx), ("apache", &definition.apache), ("envoy", &definition.envoy)];
        let gateway = pasted.iter().find(|(_, text)| text.is_some()).map_or(definition.gateway.as_str(), |it| it.0);
        advice.extend(all.remove(gateway).map(|found| LoggingAdvice { gateway: gateway.to_owned(), ..found }));
    }
    Ok(advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_without_a_wait_gets_its_own_gateways_lines() {
        let input = Tally {
            formats: ["haproxy".to_owned()].into(),
            fields: [Field::Ip, Field::Time, Field::Status].into(),
            requests: 1,
            ..Tally::default()
        };
        let found = inspect(&input, &Catalog::new(&[], None).unwrap(), &Config::default()).unwrap();
        assert_eq!((found.formats[0].stamp, found.client.as_str()), (Some("start"), "the address"));
        assert_eq!(found.fields[&Field::Time], ["position 2"]);
        assert!(found.not_judged.iter().any(|entry| entry.rule == "retry_after_ignored"));
        assert!(found.advice[0].config.as_ref().unwrap().contains("log-format"));
    }

    #[test]
    fn every_gateway_that_a_format_names_has_advice() {
        for definition in BUILT_IN.iter().filter(|definition| !definition.gateway.is_empty()) {
            assert_eq!(advice(&[definition]).unwrap().len(), 1, "{}", definition.name);
        }
    }
}
