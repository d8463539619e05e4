//! `shell` as a script uses it, and as a person does.

use crate::support::{HAMMERING, Scratch, Terminal, assert_contains, cpu_ticks, eventually, joined, json_lines};

const REQUESTS: usize = 4321;
const PROMPT: &str = "retryscope> ";

const TAB: &str = "\t";
const ENTER: &str = "\r";
const UP: &str = "\x1b[A";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";

fn with_log() -> Scratch {
    Scratch::with("log", joined(json_lines(REQUESTS)))
}

#[test]
fn statements_span_lines_and_the_last_needs_no_semicolon() {
    let scratch = with_log();
    scratch.write("script", "SELECT count(*) AS n\nFROM requests;\n\\output json\nSELECT 'a;b' AS text");
    let printed = scratch.pipe("script", &["shell", "log", "--output", "csv"]).exits(0).stdout;
    assert_eq!(printed.split_whitespace().collect::<Vec<_>>(), ["n", &REQUESTS.to_string(), r#"[{"text":"a;b"}]"#]);
}

#[test]
fn a_mistake_names_the_nearest_column_and_the_script_goes_on() {
    let scratch = Scratch::with("script", "SELECT cleint FROM requests;\ntop_retrying_clients\n");
    scratch.write("log", scratch.generate(HAMMERING, &[]));
    let run = scratch.pipe("script", &["shell", "log"]).exits(2).complains("`client`");
    assert_contains(&run.stdout, "stock-sync");
}

fn open_shell(scratch: &Scratch) -> Terminal {
    let mut terminal = Terminal::open(scratch, &["shell", "log", "--output", "csv"]);
    terminal.expect(&[PROMPT]);
    terminal
}

#[test]
fn names_are_completed_and_a_statement_of_several_lines_is_remembered() {
    let scratch = with_log();
    let count = REQUESTS.to_string();

    let mut first = open_shell(&scratch);
    first.type_keys(&["SELECT count(started_a", TAB]);
    first.expect(&["started_a", "t"]);
    first.type_keys(&[") AS n", ENTER, "FROM requests;", ENTER]);
    first.expect(&[&count, PROMPT]);
    first.type_keys(&[CTRL_D]);
    assert_eq!(first.wait().code(), Some(0));

    let mut second = open_shell(&scratch);
    second.type_keys(&[UP, ENTER]);
    second.expect(&[&count]);
}

#[test]
fn ctrl_c_drops_a_line_or_cancels_a_query_and_keeps_the_shell() {
    let scratch = with_log();
    let mut terminal = open_shell(&scratch);
    terminal.type_keys(&["SELECT unfinished", CTRL_C]);
    terminal.expect(&["unfinished", "\n", PROMPT]);

    let endless = "SELECT count(*) FROM requests a, requests b, requests c WHERE (a.line + b.line + c.line) % 7 = 1;";
    terminal.type_keys(&[endless, ENTER]);
    terminal.expect(&["= 1;", "\n"]);
    let ticks_at_start = cpu_ticks(terminal.pid());
    eventually("the query is running", || cpu_ticks(terminal.pid()) > ticks_at_start + 100);
    terminal.type_keys(&[CTRL_C]);
    terminal.expect(&["cancelled", PROMPT]);

    terminal.type_keys(&["SELECT 6000 + 42 AS answer;", ENTER]);
    terminal.expect(&["6042"]);
}
