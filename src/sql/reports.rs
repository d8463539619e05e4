//! Named reports: saved questions, from `queries/reports/` and the user's own folder.

use anyhow::bail;

use super::files;
use super::files::SqlFile;
use crate::config::Config;
use crate::suggest;

pub fn all(config: &Config) -> anyhow::Result<Vec<SqlFile>> {
    files::with_users("reports", config.reports_dir.as_deref())
}

/// The SQL of the report that `query` names, or `query` itself if it is more than one word.
pub fn resolve(query: &str, config: &Config) -> anyhow::Result<String> {
    let name = query.trim().trim_end_matches(';');
    if !name.chars().all(|character| character.is_alphanumeric() || matches!(character, '_' | '-')) {
        return Ok(query.to_owned());
    }
    let reports = all(config)?;
    match reports.iter().find(|report| report.name.replace('-', "_") == name.replace('-', "_")) {
        Some(report) => report.with_settings(config),
        None => {
            let hint = suggest::hint(name, reports.iter().map(|report| report.name.as_str()));
            bail!("there is no report `{name}`.{hint} `retryscope query --list` lists them.")
        }
    }
}
