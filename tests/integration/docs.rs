//! The reference pages and the dashboard's API types are generated. `UPDATE_DOCS=1 cargo test docs` rewrites them.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::fmt::{self, Write};

use retryscope::daemon::health::Health;
use retryscope::daemon::http::{AlertListing, QueryResult};
use retryscope::render::html::Embedded;
use retryscope::sql::catalog::TableDescription;
use retryscope::sql::files::SqlFile;
use retryscope::sql::{catalog, files};
use ts_rs::{TS, TypeVisitor};

use crate::support::in_project;

const NOTICE: &str = "<!-- Generated. Run `UPDATE_DOCS=1 cargo test docs` to refresh. -->";

fn cell(text: &str) -> String {
    text.replace('|', "\\|")
}

fn rules_page(out: &mut String) -> fmt::Result {
    let rules = files::built_in("rules");
    writeln!(out, "# Rules\n\n{NOTICE}\n")?;
    writeln!(out, "Each rule is one SQL file in [`queries/rules`](../queries/rules).")?;
    writeln!(out, "To change a setting, put it under the rule's name in `retryscope.toml`:\n")?;
    writeln!(out, "```toml\n[rules.hammering]\nmin_retries = 50\n```\n")?;
    writeln!(out, "| Rule | Owner | [Kind](configuration.md#your-own-rules) | Finds |\n| --- | --- | --- | --- |")?;
    for rule in &rules {
        let finds = cell(rule.get("finds"));
        writeln!(out, "| [`{0}`](#{0}) | {1} | {2} | {finds} |", rule.name, rule.get("owner"), rule.get("kind"))?;
    }
    for rule in &rules {
        writeln!(out, "\n## {}\n\n{}\n", rule.name, rule.get("finds"))?;
        for (key, title) in [("hurts", "Why it hurts"), ("fix", "The fix"), ("wrong", "When it can be wrong")] {
            writeln!(out, "- **{title}.** {}", rule.get(key))?;
        }
        if !rule.get("needs").is_empty() {
            let needs: Vec<String> = rule.get("needs").split(',').map(|need| format!("`{}`", need.trim())).collect();
            writeln!(out, "- **What the input must show.** {}", needs.join(", "))?;
        }
        settings_table(out, rule)?;
    }
    writeln!(out, "\n## Shared settings\n\nThese belong to no one rule, and are changed in the same way.")?;
    for file in [files::built_in("tables"), files::built_in("analysis")].concat() {
        if file.settings().next().is_some() {
            writeln!(out, "\n### {}\n\n{}", file.name, file.get("about"))?;
            settings_table(out, &file)?;
        }
    }
    Ok(())
}

fn settings_table(out: &mut String, file: &SqlFile) -> fmt::Result {
    if file.settings().next().is_some() {
        writeln!(out, "\n| Setting | Default | Meaning |\n| --- | --- | --- |")?;
    }
    for setting in file.settings() {
        writeln!(out, "| `{}` | {} | {} |", setting.name, setting.default, cell(setting.about))?;
    }
    Ok(())
}

fn rows(table: &TableDescription) -> Vec<String> {
    table.columns.iter().map(|column| format!("| `{}` | {} |", column.name, cell(&column.about))).collect()
}

fn tables_page(out: &mut String) -> fmt::Result {
    let tables = catalog::describe();
    writeln!(out, "# Tables\n\n{NOTICE}\n")?;
    writeln!(out, "Queries, reports and rules read these tables. `retryscope query --tables` prints the same list.\n")?;
    writeln!(out, "| Table | Holds |\n| --- | --- |")?;
    for table in &tables {
        writeln!(out, "| [`{0}`](#{0}) | {1} |", table.name, cell(&table.about))?;
    }
    for (index, table) in tables.iter().enumerate() {
        writeln!(out, "\n## {}\n\n{}", table.name, table.about)?;
        let mut own = rows(table);
        if let Some(base) = tables[..index].iter().find(|base| rows(base).iter().all(|row| own.contains(row))) {
            let shared = rows(base);
            own.retain(|row| !shared.contains(row));
            let ending = if own.is_empty() { "." } else { ", and these:" };
            writeln!(out, "\nIt has the columns of [`{0}`](#{0}){ending}", base.name)?;
        }
        if !own.is_empty() {
            writeln!(out, "\n| Column | Meaning |\n| --- | --- |\n{}", own.join("\n"))?;
        }
    }
    Ok(())
}

/// Collects the TypeScript declaration of each type that it visits, and of every type inside that one.
struct Declarations {
    config: ts_rs::Config,
    /// Two types of one name are both kept, so that `tsc` reports the clash.
    found: BTreeMap<(String, TypeId), String>,
}

impl TypeVisitor for Declarations {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        // Primitives and collections have no declaration.
        let Some(declared) = ts_rs::Dependency::from_ty::<T>(&self.config) else { return };
        let declaration = T::docs().unwrap_or_default() + &T::decl(&self.config);
        if self.found.insert((declared.ts_name, declared.type_id), declaration).is_none() {
            T::visit_dependencies(self);
        }
    }
}

/// The declarations are global, because the page's scripts are not modules.
fn api_types(out: &mut String) -> fmt::Result {
    let config = ts_rs::Config::new().with_large_int("number");
    let mut declarations = Declarations { config, found: BTreeMap::new() };
    // A shared page embeds the report, the schema and the explanations, as the API gives them.
    declarations.visit::<Embedded>();
    declarations.visit::<Health>();
    declarations.visit::<AlertListing>();
    declarations.visit::<QueryResult>();
    writeln!(out, "// The daemon's JSON. Generated. Run `UPDATE_DOCS=1 cargo test docs` to refresh.")?;
    for declaration in declarations.found.values() {
        writeln!(out)?;
        for line in declaration.lines() {
            writeln!(out, "{}", line.trim_end())?;
        }
    }
    Ok(())
}

fn assert_current(page: &str, generate: fn(&mut String) -> fmt::Result) {
    let path = in_project(page);
    let mut expected = String::new();
    generate(&mut expected).unwrap();
    if std::env::var("UPDATE_DOCS").is_ok_and(|value| value == "1") {
        std::fs::write(&path, &expected).unwrap();
    }
    let found = std::fs::read_to_string(&path).unwrap_or_default();
    assert!(found.lines().eq(expected.lines()), "{page} is out of date; run `UPDATE_DOCS=1 cargo test docs`");
}

#[test]
fn the_rule_reference_is_current() {
    assert_current("docs/rules.md", rules_page);
}

#[test]
fn the_table_reference_is_current() {
    assert_current("docs/tables.md", tables_page);
}

#[test]
fn the_api_types_are_current() {
    assert_current("dashboards/web/api.d.ts", api_types);
}
