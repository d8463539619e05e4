//! Cuts what was typed into statements.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

/// Alone on a line, these begin SQL. Any other word names a report or a command.
const OPENINGS: [&str; 7] = ["select", "with", "explain", "show", "describe", "values", "from"];

/// The whole statements in `text`, and the start of one that is still to be finished.
pub fn split(mut text: &str) -> (Vec<&str>, Option<&str>) {
    let mut whole = Vec::new();
    loop {
        text = text.trim_start_matches(|character: char| character.is_whitespace() || character == ';');
        let (line, later_lines) = text.split_once('\n').unwrap_or((text, ""));
        if line.starts_with("--") {
            text = later_lines;
        } else if is_command(line.trim_end()) {
            whole.push(line.trim_end().trim_end_matches(';'));
            text = later_lines;
        } else if let Some(end) = text.match_indices(';').map(|(at, _)| at).find(|&at| is_closed(&text[..=at])) {
            whole.push(text[..end].trim_end());
            text = &text[end..];
        } else {
            let is_blank =
                tokens(text).is_some_and(|all| all.iter().all(|token| matches!(token, Token::Whitespace(_))));
            return (whole, (!is_blank).then_some(text));
        }
    }
}

fn is_command(line: &str) -> bool {
    let is_word = !line.is_empty() && line.chars().all(|it| it.is_alphanumeric() || matches!(it, '_' | '-'));
    line.starts_with('\\') || (is_word && !OPENINGS.iter().any(|opening| opening.eq_ignore_ascii_case(line)))
}

fn tokens(sql: &str) -> Option<Vec<Token>> {
    Tokenizer::new(&GenericDialect {}, sql).tokenize().ok()
}

/// Whether the `;` at the end is outside any string or comment.
fn is_closed(sql: &str) -> bool {
    tokens(sql).is_some_and(|tokens| tokens.last() == Some(&Token::SemiColon))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_semicolon_in_a_string_or_a_comment_ends_nothing() {
        let (whole, unfinished) = split("SELECT\n';' -- a;\n, 2; select 'b;\n");
        assert_eq!((whole, unfinished), (vec!["SELECT\n';' -- a;\n, 2"], Some("select 'b;\n")));
    }

    #[test]
    fn commands_and_reports_need_no_semicolon() {
        assert_eq!(split("-- first\n\\d attempts\nmy_report\n/* done */\n"), (vec!["\\d attempts", "my_report"], None));
    }
}
