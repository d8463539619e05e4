//! The dashboard as one page: live, or with a report inside it to share as a file.

use std::collections::{BTreeMap, HashMap};

use include_dir::{Dir, include_dir};
use serde::Serialize;

use crate::analysis::explain;
use crate::analysis::explain::Explanation;
use crate::analysis::report::Report;
use crate::config::Config;
use crate::model::time::ALWAYS;
use crate::rules::{Finding, Rules};
use crate::sql::catalog::TableDescription;
use crate::sql::{Engine, catalog, reports};

static WEB: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/dashboards/web");

/// A page shows so many findings of each rule, beside all those of the clients that it lists.
const FINDINGS_PER_RULE: usize = 20;

/// What the SQL console offers.
#[derive(Serialize)]
pub struct Schema {
    tables: Vec<TableDescription>,
    reports: Vec<BTreeMap<&'static str, String>>,
    rules: Vec<BTreeMap<&'static str, String>>,
}

impl Schema {
    pub fn new(rules: &Rules, config: &Config) -> anyhow::Result<Self> {
        let describe = |file: &crate::sql::files::SqlFile, keys: &[&'static str]| {
            let header = keys.iter().map(|&key| (key, file.get(key).to_owned()));
            anyhow::Ok(header.chain([("name", file.name.clone()), ("sql", file.with_settings(config)?)]).collect())
        };
        Ok(Self {
            tables: catalog::describe(),
            reports: reports::all(config)?
                .iter()
                .map(|report| describe(report, &["about"]))
                .collect::<Result<_, _>>()?,
            rules: rules
                .all
                .iter()
                .map(|rule| describe(&rule.file, &["finds", "hurts", "fix", "wrong"]))
                .collect::<Result<_, _>>()?,
        })
    }
}

pub fn trim_findings(report: &mut Report) {
    let clients = &report.clients;
    let mut counts = HashMap::<String, usize>::new();
    report.findings.retain(|finding| {
        let count = counts.entry(finding.rule.clone()).or_default();
        *count += 1;
        *count <= FINDINGS_PER_RULE || clients.iter().any(|client| Some(&client.client) == finding.client.as_ref())
    });
}

/// The page, with `data` as its JSON: `null` makes it ask the daemon.
pub fn page(data: &str) -> String {
    let joined = |folder: &str| {
        let mut files: Vec<_> = WEB.get_dir(folder).into_iter().flat_map(Dir::files).collect();
        files.sort_by_key(|file| file.path());
        files.iter().filter_map(|file| file.contents_utf8()).collect::<Vec<_>>().join("\n")
    };
    let template = WEB.get_file("index.html").and_then(|file| file.contents_utf8()).unwrap_or_default();
    template
        .replace("{{nonce}}", &format!("{:032x}", rand::random::<u128>()))
        .replace("{{style}}", &joined("css"))
        .replace("{{script}}", &format!("(() => {{\n'use strict';\n{}\n}})();", joined("js")))
        // Last, so that text from a log is never taken for a placeholder. Without `<`, it cannot end its element.
        .replace("{{data}}", &data.replace('<', "\\u003c"))
}

/// The engine must have the columns that `explain` and `throttle` read. `judged` are the findings that the report was built from.
pub async fn render(engine: &Engine, report: &Report, judged: &[Finding]) -> anyhow::Result<String> {
    #[derive(Serialize)]
    struct Data {
        report: Report,
        schema: Schema,
        clients: BTreeMap<String, Explanation>,
    }
    let mut data = Data {
        report: report.clone(),
        schema: Schema::new(&Rules::load(&engine.config)?, &engine.config)?,
        clients: BTreeMap::new(),
    };
    trim_findings(&mut data.report);
    let explain = |name: &String| {
        let (engine, name, findings) = (
            engine.clone(),
            name.clone(),
            judged
                .iter()
                .filter(|it| it.client.as_ref().is_none_or(|client| client == name))
                .cloned()
                .collect::<Vec<_>>(),
        );
        tokio::spawn(async move {
            anyhow::Ok(
                explain::explain(&engine, &findings, &name, &ALWAYS).await?.map(|explanation| (name, explanation)),
            )
        })
    };
    for task in report.clients.iter().map(|client| explain(&client.client)).collect::<Vec<_>>() {
        data.clients.extend(task.await??);
    }
    Ok(page(&serde_json::to_string(&data)?))
}
