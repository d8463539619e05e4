//! A `.sql` file and the `-- key: value` header that describes it: a rule, a table or a report.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, bail};
use include_dir::{Dir, include_dir};
use regex::{Captures, Regex};

use crate::config::Config;
use crate::suggest;

static QUERIES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/queries");

#[derive(Clone, Debug)]
pub struct SqlFile {
    pub name: String,
    /// The whole file.
    pub sql: String,
    pub is_built_in: bool,
    header: Vec<(String, String)>,
}

/// A number that `retryscope.toml` can change, which the SQL refers to as `$name`.
pub struct Setting<'a> {
    pub name: &'a str,
    pub default: &'a str,
    pub about: &'a str,
}

/// The files in one folder of `queries/`.
pub fn built_in(folder: &str) -> Vec<SqlFile> {
    let files = QUERIES.get_dir(folder).into_iter().flat_map(Dir::files);
    let mut files: Vec<SqlFile> =
        files.map(|file| SqlFile::new(file.path(), file.contents_utf8().unwrap_or_default())).collect();
    files.sort_by(|one, other| one.name.cmp(&other.name));
    files
}

/// The built-in files of `folder` and those in the user's `directory`, which replace any of the same name.
pub fn with_users(folder: &str, directory: Option<&Path>) -> anyhow::Result<Vec<SqlFile>> {
    let mut files: BTreeMap<String, SqlFile> =
        built_in(folder).into_iter().map(|file| (file.name.clone(), file)).collect();
    if let Some(directory) = directory {
        for entry in directory.read_dir().with_context(|| format!("cannot read {}", directory.display()))? {
            let path = entry?.path();
            if path.extension().is_some_and(|ending| ending == "sql") {
                let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
                let file = SqlFile { is_built_in: false, ..SqlFile::new(&path, &text) };
                files.insert(file.name.clone(), file);
            }
        }
    }
    Ok(files.into_values().collect())
}

impl SqlFile {
    pub fn new(path: &Path, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        let mut header = Vec::<(String, String)>::new();
        for line in text.lines().map_while(|line| line.strip_prefix("--")) {
            match (line.split_once(':'), header.last_mut()) {
                (_, Some((_, value))) if line.starts_with("  ") => *value = format!("{value} {}", line.trim()),
                (Some((key, value)), _) => header.push((key.trim().to_owned(), value.trim().to_owned())),
                _ => {}
            }
        }
        Self {
            name: path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            sql: text.to_owned(),
            is_built_in: true,
            header,
        }
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.header.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// The value of `key`; empty when the header lacks it.
    pub fn get(&self, key: &str) -> &str {
        self.all(key).next().unwrap_or_default()
    }

    pub fn settings(&self) -> impl Iterator<Item = Setting<'_>> {
        self.all("setting").filter_map(|line| {
            let (assignment, about) = line.split_once(';').unwrap_or((line, ""));
            let (name, default) = assignment.split_once('=')?;
            Some(Setting { name: name.trim(), default: default.trim(), about: about.trim() })
        })
    }

    /// The SQL with each `$name` replaced by its number. `$other.name` is a setting of another built-in file.
    pub fn with_settings(&self, config: &Config) -> anyhow::Result<String> {
        static REFERENCE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?-u)\$(?:([A-Za-z_]\w*)\.)?([A-Za-z_]\w*)").expect("a valid regex"));
        static BUILT_IN: LazyLock<Vec<SqlFile>> = LazyLock::new(|| [built_in("tables"), built_in("rules")].concat());
        let known = || self.settings().map(|setting| setting.name);
        let mut chosen = config.rules.get(&self.name).into_iter().flat_map(BTreeMap::keys);
        if let Some(name) = chosen.find(|name| known().all(|known| known != *name)) {
            bail!(
                "{}: `{}` has no setting `{name}`.{}",
                config.position_of(&[&self.name, name]),
                self.name,
                suggest::hint(name, known())
            );
        }
        let filled = REFERENCE.replace_all(&self.sql, |reference: &Captures<'_>| {
            let file = match reference.get(1) {
                Some(other) => BUILT_IN.iter().find(|file| file.name == other.as_str()),
                None => Some(self),
            };
            // Anything else is a parameter, or part of a string.
            file.and_then(|file| file.value_of(&reference[2], config)).unwrap_or_else(|| reference[0].to_owned())
        });
        Ok(filled.into_owned())
    }

    /// A setting as SQL.
    fn value_of(&self, name: &str, config: &Config) -> Option<String> {
        let default = self.settings().find(|setting| setting.name == name)?.default;
        let chosen = config.rules.get(&self.name).and_then(|chosen| chosen.get(name));
        let value = chosen.map_or(default.to_owned(), f64::to_string);
        Some(if value.starts_with('-') { format!("({value})") } else { value })
    }
}

/// The tables that `sql` names. SQL that does not parse names none, and fails when it is planned.
pub fn tables_in(sql: &str) -> Vec<String> {
    let statements = datafusion::sql::parser::DFParser::parse_sql(sql).into_iter().flatten();
    let references =
        statements.flat_map(|statement| datafusion::sql::resolve::resolve_table_references(&statement, true));
    references.flat_map(|(tables, _)| tables).map(|table| table.table().to_owned()).collect()
}
