//! Terminal colours and line wrapping. The output stream strips the colours when it is no terminal.

pub const BOLD: &str = "\x1b[1m";
pub const DIM: &str = "\x1b[2m";
pub const RED: &str = "\x1b[1;31m";
pub const YELLOW: &str = "\x1b[1;33m";
pub const GREEN: &str = "\x1b[1;32m";
pub const BLUE: &str = "\x1b[34m";
pub const ORANGE: &str = "\x1b[33m";
pub const RESET: &str = "\x1b[0m";

pub const WIDTH: usize = 110;

/// Wraps text that starts `indent` columns in, so that its later lines do too.
pub fn wrap(text: &str, indent: usize) -> String {
    let mut wrapped = String::new();
    let mut column = indent;
    for word in crate::words::printable(text).split(' ') {
        let width = word.chars().count();
        if column > indent && column + 1 + width > WIDTH {
            wrapped.extend(["\n", &" ".repeat(indent)]);
            column = indent;
        } else if column > indent {
            wrapped.push(' ');
            column += 1;
        }
        wrapped.push_str(word);
        column += width;
    }
    wrapped
}

/// A bar for each value, where `top` is the tallest and only zero is blank.
pub fn sparkline(values: &[f64], top: f64) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    values.iter().map(|value| BARS[((value / top.max(f64::MIN_POSITIVE) * 8.0).ceil() as usize).min(8)]).collect()
}
