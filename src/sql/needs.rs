//! Which tables and columns some SQL reads, so that no others are built.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use datafusion::sql::parser::DFParser;
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::columns::{LINK_COLUMNS, TEXT_COLUMNS};
use super::files;
use super::files::SqlFile;

pub const ROW_TABLES: [&str; 3] = ["requests", "attempts", "client_events"];
/// Stands for every column.
const ALL: &str = "*";

/// The tables that `queries/tables/` defines in SQL.
pub static VIEWS: LazyLock<Vec<SqlFile>> = LazyLock::new(|| files::built_in("tables"));

/// For each of those, the tables that it reads.
pub static VIEW_TABLES: LazyLock<Vec<Vec<String>>> =
    LazyLock::new(|| VIEWS.iter().map(|view| tables_in(&view.sql)).collect());

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Needs {
    everything: bool,
    /// By table, every word of the SQL that reads it. A column is needed if it is one of them.
    words: BTreeMap<String, HashSet<String>>,
}

impl Needs {
    pub fn everything() -> Self {
        Self { everything: true, words: BTreeMap::new() }
    }

    /// Adds what `sql` reads, directly or through views. SQL that does not parse reads nothing, and fails when planned.
    pub fn add(&mut self, sql: &str) {
        self.add_reading(sql, &tables_in(sql));
    }

    /// Like [`Self::add`], for SQL whose tables are known.
    pub fn add_reading(&mut self, sql: &str, tables: &[String]) {
        let tokens = tokens(sql);
        let words: HashSet<_> = tokens.iter().filter_map(word).collect();
        let under_wildcards = words_under_wildcards(&tokens);
        if words.contains("information_schema") || words.contains("show") {
            self.everything = true;
        }
        let names_no_columns = words.contains("natural") || !words.contains("select");
        for table in tables.iter().cloned() {
            let is_new = !self.words.contains_key(&table);
            self.words.entry(table.clone()).or_default().extend(
                words
                    .iter()
                    .cloned()
                    .chain((names_no_columns || under_wildcards.contains(&table)).then(|| ALL.to_owned())),
            );
            if let Some(index) = VIEWS.iter().position(|view| is_new && view.name == table) {
                self.add_reading(&VIEWS[index].sql, &VIEW_TABLES[index]);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.everything |= other.everything;
        for (table, words) in &other.words {
            self.words.entry(table.clone()).or_default().extend(words.iter().cloned());
        }
    }

    /// These same derived tables, with the views that `other` reads in place of ours.
    pub fn with_views_of(&self, other: &Self) -> Self {
        let mut needs = self.clone();
        for name in VIEWS.iter().map(|view| view.name.as_str()).chain(["findings"]) {
            needs.words.remove(name);
            needs.words.extend(other.table(name).then(|| (name.to_owned(), HashSet::new())));
        }
        needs
    }

    pub fn table(&self, table: &str) -> bool {
        self.everything || self.words.contains_key(table)
    }

    pub fn column(&self, table: &str, column: &str) -> bool {
        self.everything || self.words.get(table).is_some_and(|words| words.contains(column) || words.contains(ALL))
    }

    /// Whether tables that were derived for these needs also serve `other`.
    pub fn covers(&self, other: &Self) -> bool {
        let stored =
            super::catalog::describe().into_iter().filter(|table| other.table(&table.name) && table.name != "findings");
        stored.filter(|table| VIEWS.iter().all(|view| view.name != table.name)).all(|table| {
            let is_covered = |column: &str| !other.column(&table.name, column) || self.column(&table.name, column);
            self.table(&table.name) && table.columns.iter().all(|column| is_covered(&column.name))
        })
    }

    /// Whether anything but the plain facts of single requests is needed.
    pub fn links(&self) -> bool {
        let is_plain = |table: &String| {
            table != "attempts"
                && ROW_TABLES.contains(&table.as_str())
                && !LINK_COLUMNS.iter().any(|column| self.column(table, column))
        };
        self.everything || !self.words.keys().all(is_plain)
    }

    /// Whether each request's own strings must be kept.
    pub fn text(&self) -> bool {
        ROW_TABLES[..2].iter().any(|table| TEXT_COLUMNS.iter().any(|column| self.column(table, column)))
    }
}

pub fn tables_in(sql: &str) -> Vec<String> {
    let statements = DFParser::parse_sql(sql).unwrap_or_default();
    let references = statements.iter().filter_map(|statement| resolve_table_references(statement, true).ok());
    references.flat_map(|(tables, _)| tables).map(|table| table.table().to_owned()).collect()
}

fn tokens(sql: &str) -> Vec<Token> {
    let tokens = Tokenizer::new(&GenericDialect {}, sql).tokenize().unwrap_or_default();
    tokens.into_iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect()
}

fn word(token: &Token) -> Option<String> {
    if let Token::Word(word) = token { Some(word.value.to_lowercase()) } else { None }
}

/// The words of `sql` in lower case.
pub fn words(sql: &str) -> HashSet<String> {
    tokens(sql).iter().filter_map(word).collect()
}

/// The words from each `SELECT *` to the end of its query. A table among them must have all its columns.
fn words_under_wildcards(tokens: &[Token]) -> HashSet<String> {
    let mut words = HashSet::new();
    let mut depth = 0;
    let mut wildcard_depth = None;
    for pair in tokens.windows(2) {
        match pair {
            [before, Token::Mul]
                if matches!(before, Token::Comma | Token::Period)
                    || matches!(word(before).as_deref(), Some("select" | "distinct" | "all")) =>
            {
                wildcard_depth = wildcard_depth.or(Some(depth));
            }
            [_, Token::LParen] => depth += 1,
            [_, Token::RParen] => {
                depth -= 1;
                wildcard_depth = wildcard_depth.filter(|&opened| opened <= depth);
            }
            [.., token] if wildcard_depth.is_some() => words.extend(word(token)),
            _ => {}
        }
    }
    words
}
