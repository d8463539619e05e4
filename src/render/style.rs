//! Terminal colours and line wrapping. The output stream strips the colours when it is no terminal.

use anstyle::{AnsiColor, Reset, Style};
use textwrap::{Options, WordSeparator, WordSplitter, WrapAlgorithm};

use crate::words;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
pub const GREEN: Style = AnsiColor::Green.on_default().bold();
pub const BLUE: Style = AnsiColor::Blue.on_default();
/// Most terminals show yellow that is not bold as orange or brown.
pub const ORANGE: Style = AnsiColor::Yellow.on_default();
pub const RESET: Reset = Reset;

/// The width of a report, in columns.
pub const WIDTH: usize = 110;

/// Wraps text that starts `indent` columns in, so that its later lines do too.
///
/// Lines break at spaces only, so that a URL or a client's name can be copied whole.
pub fn wrap(text: &str, indent: usize) -> String {
    let options = Options::new(WIDTH.saturating_sub(indent))
        .wrap_algorithm(WrapAlgorithm::FirstFit)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false);
    let text = words::printable(text);
    let text = text.trim_start_matches(' ');
    // The caller may go on writing on the last line, so the spaces at the end are kept.
    let (body, trailing_spaces) = text.split_at(text.trim_end_matches(' ').len());
    let lines = textwrap::wrap(body, options);
    let line_break = format!("\n{}", " ".repeat(indent));
    lines.join(&line_break) + trailing_spaces
}

/// A bar for each value, where `top` is the tallest and only zero is blank.
pub fn sparkline(values: &[f64], top: f64) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let bar = |value: &f64| {
        let eighths = (value / top.max(f64::MIN_POSITIVE) * 8.0).ceil() as usize;
        BARS[eighths.min(8)]
    };
    values.iter().map(bar).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The indent that leaves ten columns.
    const NARROW: usize = WIDTH - 10;

    fn lines(text: &str) -> Vec<String> {
        let line_break = format!("\n{}", " ".repeat(NARROW));
        wrap(text, NARROW).split(&line_break).map(str::to_owned).collect()
    }

    #[test]
    fn lines_are_filled_in_turn_and_break_at_spaces_only() {
        assert_eq!(lines("one two si seven"), ["one two si", "seven"]);
        assert_eq!(lines("to inventory-sync/2.3 now"), ["to", "inventory-sync/2.3", "now"]);
        assert_eq!(lines(" a  b "), ["a  b "]);
        assert_eq!(lines(" "), [""]);
    }

    #[test]
    fn a_wide_character_takes_two_columns() {
        assert_eq!(lines("在庫同期 api"), ["在庫同期", "api"]);
    }
}
