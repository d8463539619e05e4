//! The prompt: editing, history and completion.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Context, Editor, Helper};

use super::{COMMANDS, statements};
use crate::cli::state_folder;
use crate::config::Config;
use crate::sql::{catalog, reports};

const KEYWORDS: &str = "select from where group by order having limit offset join left using with as and or not in is \
    null like between case when then else end distinct union all asc desc filter over partition interval explain \
    count sum avg min max round coalesce date_bin date_trunc approx_percentile_cont";
const HISTORY_LENGTH: usize = 1000;

pub struct Prompt {
    editor: Editor<Vocabulary, FileHistory>,
    history: Option<PathBuf>,
}

impl Prompt {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let settings = rustyline::Config::builder()
            .completion_type(CompletionType::List)
            .max_history_size(HISTORY_LENGTH)?
            .build();
        let mut editor = Editor::<Vocabulary, FileHistory>::with_config(settings)?;
        editor.set_helper(Some(Vocabulary::new(config)?));
        let history = state_folder().map(|folder| folder.join("history"));
        if let Some(path) = history.as_ref().filter(|path| path.exists())
            && let Err(error) = editor.load_history(path)
        {
            eprintln!("cannot read {}: {error}", path.display());
        }
        Ok(Self { editor, history })
    }

    /// Whole statements, or `None` at the end of input. Ctrl-C gives an empty entry.
    pub fn read(&mut self) -> anyhow::Result<Option<String>> {
        let entry = match self.editor.readline("retryscope> ") {
            Ok(entry) => entry,
            Err(ReadlineError::Interrupted) => return Ok(Some(String::new())),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        self.editor.add_history_entry(entry.as_str())?;
        if let Some(path) = self.history.take() {
            // rustyline makes the file readable by its owner alone.
            let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
            match folder.map_err(ReadlineError::from).and_then(|()| self.editor.append_history(&path)) {
                Ok(()) => self.history = Some(path),
                Err(error) => eprintln!("cannot keep the history in {}: {error}", path.display()),
            }
        }
        Ok(Some(entry))
    }
}

/// Keywords, commands, tables, columns and reports.
struct Vocabulary(BTreeSet<String>);

impl Vocabulary {
    fn new(config: &Config) -> anyhow::Result<Self> {
        let mut words: BTreeSet<String> = KEYWORDS.split(' ').chain(COMMANDS).map(str::to_owned).collect();
        words.extend(reports::all(config)?.into_iter().map(|report| report.name));
        for table in catalog::describe() {
            words.extend(table.columns.into_iter().map(|column| column.name));
            words.insert(table.name);
        }
        Ok(Self(words))
    }

    /// Where the last word of `typed` starts, and what it could become. Capitals stay capitals.
    fn candidates(&self, typed: &str) -> (usize, Vec<String>) {
        let start = typed.trim_end_matches(|it: char| it.is_alphanumeric() || matches!(it, '_' | '\\')).len();
        let word = &typed[start..];
        let prefix = word.to_lowercase();
        let is_upper = word != prefix;
        let matching = self.0.iter().filter(|known| known.starts_with(&prefix));
        (start, matching.map(|known| if is_upper { known.to_uppercase() } else { known.clone() }).collect())
    }
}

impl Completer for Vocabulary {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(self.candidates(&line[..cursor]))
    }
}

impl Validator for Vocabulary {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let is_unfinished = statements::split(context.input()).1.is_some();
        Ok(if is_unfinished { ValidationResult::Incomplete } else { ValidationResult::Valid(None) })
    }
}

impl Hinter for Vocabulary {
    type Hint = String;
}

impl Highlighter for Vocabulary {}

impl Helper for Vocabulary {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_word_is_completed_in_its_own_case() {
        let vocabulary = Vocabulary::new(&Config::default()).unwrap();
        assert_eq!(vocabulary.candidates("SELE"), (0, vec!["SELECT".to_owned()]));
        assert_eq!(vocabulary.candidates("select a.user_ag"), (9, vec!["user_agent".to_owned()]));
    }
}
