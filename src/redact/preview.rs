//! The preview of a skipped line: its shape, with none of its data.
//!
//! Nothing is known about the fields of such a line, so no list of secrets could be complete. The line is instead cut
//! into words at the punctuation that gives it structure, and a word is shown only if it is known to be harmless where
//! it stands: a key's name, a time, a method, a protocol or a status. Every other word is masked.

use std::sync::LazyLock;

use regex::Regex;

use super::masking::{MASK, regex, until_stable};
use super::tokens;

const NUMBER_MASK: &str = "###";
const MOST_BYTES_READ: usize = 4096;
const MOST_BYTES_SHOWN: usize = 200;
/// All other characters are parts of words, so control characters and non-ASCII text are masked with them.
const PUNCTUATION: &str = " \t\"'\\{}[]()<>,;|=:/?&@";
const QUOTING: [char; 3] = ['"', '\'', '\\'];

const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS CONNECT TRACE";
const TIME_KEYS: &str = "time timestamp date datetime ts at msec start end local iso8601";
/// A name that ends in one of these words, or in one of the other lists of keys, is a key wherever it stands.
const USUAL_KEYS: &str = "addr agent authorization bytes client code cookie duration email error host id ip latency \
    level message method ms msg parameters params path protocol referer req request route service size status ua uri \
    url user";
/// These words announce a secret even with only a space after them.
const SECRET_WORDS: &str = "apikey basic bearer cvc cvv key otp pass passcode passphrase passwd password pin pw pwd \
    secret ssn token";

/// The start of a line, with all masked that is not known to be harmless. A shape is its own shape.
pub fn shape(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(&line[..line.len().min(MOST_BYTES_READ)]);
    // Masking and shortening can take away what vouched for a word, which the next pass then masks too.
    until_stable(&line, |line| Shaper::new(line).finish().into()).into_owned()
}

struct Shaper<'a> {
    line: &'a str,
    /// How much of the line has been read.
    at: usize,
    shown: String,
    /// The latest key, unless a request has begun since.
    key: Option<Key>,
    /// The line has a method or a path, so a bare number in it may be its time or its status.
    is_request: bool,
    /// The line has a usual key before a `=`, so other words before one are keys too.
    has_pairs: bool,
    has_shown_status: bool,
}

struct Key {
    /// The words of its name, in lower case.
    words: Vec<String>,
    /// Where its value begins, past any quote.
    value_at: usize,
}

impl<'a> Shaper<'a> {
    fn new(line: &'a str) -> Self {
        static PATH: LazyLock<Regex> = LazyLock::new(|| regex(r#"[ \t,;|]"?/"#));
        let has_method = line.split(is_punctuation).any(|word| is_among(METHODS, word));
        let mut before_equals = line.split_inclusive(is_punctuation).filter_map(|piece| piece.strip_suffix('='));
        let has_pairs = before_equals.any(is_usual_key);
        let is_request = has_method || PATH.is_match(line);
        Self { line, at: 0, shown: String::new(), key: None, is_request, has_pairs, has_shown_status: false }
    }

    fn before(&self) -> &'a str {
        &self.line[..self.at]
    }

    fn rest(&self) -> &'a str {
        &self.line[self.at..]
    }

    fn show(&mut self, length: usize) {
        self.shown.push_str(&self.rest()[..length]);
        self.at += length;
    }

    fn hide(&mut self, length: usize) {
        let hidden = &self.rest()[..length];
        let is_number = hidden.bytes().all(|byte| byte.is_ascii_digit() || b".#".contains(&byte));
        self.shown.push_str(match hidden {
            "" | "-" => hidden,
            _ if is_number => NUMBER_MASK,
            _ => MASK,
        });
        self.at += length;
    }

    fn finish(mut self) -> String {
        while !self.rest().is_empty() {
            let whole_length = self.shown.len();
            self.read_next();
            if self.shown.len() > MOST_BYTES_SHOWN {
                self.shown.truncate(whole_length);
                break;
            }
        }
        self.shown
    }

    fn read_next(&mut self) {
        let rest = self.rest();
        let (word, after) = rest.split_at(rest.find(is_punctuation).unwrap_or(rest.len()));
        if word.is_empty() {
            self.show(1);
        } else if let Some(length) = self.time_length().or_else(|| protocol_length(rest)) {
            self.show(length);
        } else if let Some(separator) = key_separator(after) {
            self.read_key(word, separator);
        } else if is_among(METHODS, word) {
            self.key = None;
            self.show(word.len());
        } else if self.is_status(word, after) {
            self.has_shown_status = true;
            self.show(word.len());
        } else if self.is_epoch(word) || (word == "null" && self.own_key().is_some()) {
            self.show(word.len());
        } else {
            let is_announcement = !self.before().ends_with('/') && announces_secret(word);
            self.hide(word.len());
            if is_announcement {
                self.hide_announced_secret();
            }
        }
    }

    fn read_key(&mut self, name: &str, separator: &str) {
        let is_key = self.is_key(name, separator);
        let is_in_url = self.before().ends_with(['/', '?', '&']);
        if is_key {
            self.show(name.len());
        } else {
            self.hide(name.len());
        }
        self.show(separator.len());
        let words = words_of(name);
        if tokens::is_secret_name(name) || words.iter().any(|word| announces_secret(word)) {
            self.hide_value();
        }
        if is_key && !is_in_url {
            let value_at = self.line.len() - self.rest().trim_start_matches(QUOTING).len();
            self.key = Some(Key { words, value_at });
        }
    }

    /// Whether a word before a separator is a key, and not a piece of a value that happens to hold one.
    fn is_key(&self, name: &str, separator: &str) -> bool {
        let value = &self.rest()[name.len() + separator.len()..];
        if !is_chosen_name(name) {
            return false;
        }
        if separator.starts_with(QUOTING) {
            let opening = self.before().trim_end_matches('@');
            let outside = opening.trim_end_matches(QUOTING);
            let is_member = outside.trim_end().ends_with(['{', ',']) || is_usual_key(name);
            return outside.len() < opening.len() && is_member;
        }
        let is_user_of_host = separator == ":" && value.split([' ', '\t', '"']).next().unwrap_or("").contains('@');
        if is_user_of_host || self.before().ends_with(['/', '@', '=']) {
            return false;
        }
        if is_usual_key(name) {
            return true;
        }
        if separator.contains("=>") || separator.ends_with(": ") {
            let outside = self.before().trim_end_matches(':').trim_end();
            let is_in_string = ['"', '\''].iter().any(|&quote| outside.matches(quote).count() % 2 == 1);
            return !is_in_string && outside.contains('{') && outside.ends_with(['{', ',']);
        }
        // Base64 ends in `=` too, but no value follows it.
        let starts_value = |first: char| !is_punctuation(first) || "/[{".contains(first);
        let has_value = value.trim_start_matches(QUOTING).starts_with(starts_value);
        let starts_field = self.at == 0 || self.before().ends_with([' ', '\t']);
        separator == "=" && self.has_pairs && starts_field && has_value
    }

    /// The key whose value begins here.
    fn own_key(&self) -> Option<&Key> {
        self.key.as_ref().filter(|key| key.value_at == self.at)
    }

    fn is_under(&self, names: &str) -> bool {
        self.own_key().is_some_and(|key| key.words.iter().any(|word| is_among(names, word)))
    }

    /// Whether a field with no key begins here, as in a row of columns.
    fn starts_column(&self) -> bool {
        let outside = self.before().trim_end_matches(QUOTING);
        let is_delimited = outside.is_empty() || outside.ends_with([' ', '\t', ',', ';', '|']);
        self.key.is_none() && is_delimited && !outside.trim_end().ends_with([':', '=', '>'])
    }

    fn is_status(&self, word: &str, after: &str) -> bool {
        static AFTER_PROTOCOL: LazyLock<Regex> = LazyLock::new(|| regex(r#"HTTP/[0-9.]+\\*"? $"#));
        if word.len() > 3 || !word.bytes().all(|byte| byte.is_ascii_digit()) {
            return false;
        }
        if self.is_under("status") || AFTER_PROTOCOL.is_match(self.before()) {
            return true;
        }
        let is_registered = matches!(word.parse(), Ok(101 | 200..=206 | 301..=308 | 400..=431 | 499..=504));
        let is_column = self.is_request && self.starts_column() && !after.starts_with(['/', '@']);
        is_registered && !self.has_shown_status && (is_column || self.is_under("response"))
    }

    fn is_epoch(&self, word: &str) -> bool {
        static EPOCH: LazyLock<Regex> = LazyLock::new(|| regex(r"^1[0-9]{9}(?:\.[0-9]{1,9}|(?:[0-9]{3}){0,3})$"));
        (self.is_under(TIME_KEYS) || (self.at == 0 && self.is_request)) && EPOCH.is_match(word)
    }

    /// The length of the date, the time of day or both that begin here.
    fn time_length(&self) -> Option<usize> {
        static TIME: LazyLock<Regex> = LazyLock::new(|| {
            let month = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)";
            let weekday = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?";
            let year = r"(?:19|20)\d\d";
            let date = format!(
                r"{year}[-/.]\d\d[-/.]\d\d|\d\d?[-/.]\d\d?[-/.]{year}|{weekday}(?:\d\d?[-/ ]{month}[-/ ]{year}|{month} +\d\d?\b)"
            );
            let clock = r"[0-2]?\d:[0-5]\d:[0-6]\d(?:\.\d{1,9})?(?: [AP]M)?(?:Z| ?[-+][01]\d:?[0-5]\d| UTC| GMT)?";
            regex(&format!("(?-u)^(?:(?<both>(?:{date})[T :]{clock})|{date}|{clock})"))
        });
        let found = TIME.captures(self.rest())?;
        let length = found[0].len();
        let after = &self.rest()[length..];
        if after.starts_with(|next| !is_punctuation(next)) {
            return None;
        }
        // Half of a stamp may be a date of birth, or a few pieces of a secret.
        let is_alone = !after.starts_with([':', '/', '@', '=']);
        let is_placed = self.starts_column() || (self.key.is_none() && self.before().ends_with('['));
        (found.name("both").is_some() || self.is_under(TIME_KEYS) || (is_alone && is_placed)).then_some(length)
    }

    /// Hides the secret of `password hunter2` or `PIN is 404`.
    fn hide_announced_secret(&mut self) {
        if self.rest().starts_with(" is ") {
            self.show(1);
            self.hide(2);
        }
        let spaces = self.rest().len() - self.rest().trim_start_matches(' ').len();
        if spaces > 0 {
            self.show(spaces);
            self.hide_value();
        }
    }

    /// Hides a whole value under one mask, since even the punctuation of a secret is secret.
    fn hide_value(&mut self) {
        let rest = self.rest();
        let escapes = rest.len() - rest.trim_start_matches('\\').len();
        match rest.as_bytes().get(escapes) {
            Some(&quote @ (b'"' | b'\'')) => {
                self.show(escapes + 1);
                self.hide(quoted_length(self.rest(), quote, escapes));
            }
            Some(b'[' | b'{') if escapes == 0 => {
                self.show(1);
                self.hide(bracketed_length(self.rest()));
            }
            _ => {
                let value = &rest[..rest.find([' ', '\t', '"']).unwrap_or(rest.len())];
                // The punctuation that leads to the next field is no part of the value.
                self.hide(value.trim_end_matches(['\\', ',', ';', '}']).len());
                if announces_secret(value) {
                    self.hide_announced_secret();
                }
            }
        }
    }
}

fn is_punctuation(character: char) -> bool {
    PUNCTUATION.contains(character)
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn announces_secret(word: &str) -> bool {
    is_among(SECRET_WORDS, &word.trim_start_matches('-').to_ascii_lowercase())
}

/// The length of the protocol version or the URL scheme that the text begins with.
fn protocol_length(text: &str) -> Option<usize> {
    static PROTOCOL: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"^(?:(HTTP/[0-3](?:\.[019])?)(?:$|[ \t"'\\,;|])|(https?://))"#));
    let found = PROTOCOL.captures(text)?;
    found.get(1).or(found.get(2)).map(|protocol| protocol.len())
}

/// What joins a key to its value, with the key's closing quote, if the text begins with that.
fn key_separator(text: &str) -> Option<&str> {
    static SEPARATOR: LazyLock<Regex> = LazyLock::new(|| regex(r#"^(?:\\*["'] *(?:=>|:) *| *=> *| = |=|: *)"#));
    SEPARATOR.find(text).map(|separator| separator.as_str())
}

/// The words of a name such as `upstream_status` or `EdgeResponseStatus`, in lower case.
fn words_of(name: &str) -> Vec<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| regex("[A-Z]?[a-z][a-z0-9]*|[A-Z0-9]+"));
    WORD.find_iter(name).map(|word| word.as_str().to_ascii_lowercase()).collect()
}

fn is_usual_key(name: &str) -> bool {
    let is_usual = |word: &String| [USUAL_KEYS, TIME_KEYS, SECRET_WORDS].iter().any(|list| is_among(list, word));
    words_of(name).last().is_some_and(is_usual)
}

/// Whether a person could have chosen this name: it is made of words, with no digits but those of a few known terms.
fn is_chosen_name(name: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let camel_case = "(?:[A-Z]{0,4}[a-z]{2,16})+[A-Z]{0,4}";
        let part = format!("(?:{camel_case}|[A-Z]{{1,12}}|[a-z]|iso8601|k8s|ipv[46]|http[23]|b3|s3)");
        regex(&format!("^[_$#]{{0,2}}{part}(?:[-_.]{part})*$"))
    });
    static CONSONANTS: LazyLock<Regex> = LazyLock::new(|| regex("[a-z&&[^aeiouy]]{6}"));
    name.len() <= 48
        && NAME.is_match(name)
        && !CONSONANTS.is_match(name)
        && words_of(name).iter().all(|word| word.len() <= 16)
        && !tokens::is_credential(name)
}

/// The length of a string up to its closing quote, which has as many backslashes as the opening one had.
fn quoted_length(text: &str, quote: u8, escapes: usize) -> usize {
    let mut backslashes = 0;
    for (at, byte) in text.bytes().enumerate() {
        // A backslash that ends the string is doubled once for the string and once for each string around it.
        if byte == quote && backslashes % (2 * escapes + 2) == escapes {
            return at - escapes;
        }
        backslashes = if byte == b'\\' { backslashes + 1 } else { 0 };
    }
    text.len()
}

/// The length of a list or an object up to its closing bracket.
fn bracketed_length(text: &str) -> usize {
    let mut depth = 0;
    let mut at = 0;
    while let Some(&byte) = text.as_bytes().get(at) {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth == 0 => return at,
            b']' | b'}' => depth -= 1,
            b'"' | b'\'' => {
                let escapes = at - text[..at].trim_end_matches('\\').len();
                at += quoted_length(&text[at + 1..], byte, escapes) + escapes + 1;
            }
            _ => {}
        }
        at += 1;
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[track_caller]
    fn check(line: &str, expected: &str) {
        assert_eq!(shape(line.as_bytes()), expected);
    }

    #[test]
    fn keys_times_methods_and_statuses_are_shown() {
        check(
            r#"192.0.2.1 - ann [05/Jan/2027:10:00:00 +0000] "GET /a/7?b=c HTTP/1.1" 429 404 "-""#,
            r#"### - *** [05/Jan/2027:10:00:00 +0000] "GET /***/###?***=*** HTTP/1.1" 429 ### "-""#,
        );
        check(
            r#"{"@timestamp":1800000000.25,"verb":"PUT","EdgeStatus":999,"took":0.2,"peer":null}"#,
            r#"{"@timestamp":1800000000.25,"verb":"PUT","EdgeStatus":999,"took":###,"peer":null}"#,
        );
        check(r#"{"log":"{\"token\":\"a\\\"b\",\"status\":503}"}"#, r#"{"log":"{\"token\":\"***\",\"status\":503}"}"#);
        check(
            r#"Jan  5 10:00:00 web method=POST dyno=web.1 status=503 fwd="a""#,
            r#"Jan  5 10:00:00 *** method=POST dyno=*** status=503 fwd="***""#,
        );
        check("2027-01-05,10:00:00,GET,/a,503,404,ann", "2027-01-05,10:00:00,GET,/***,503,###,***");
        check("time:1800000000\thost:a\tstatus:200", "time:1800000000\thost:***\tstatus:200");
    }

    #[test]
    fn values_that_look_harmless_are_masked_by_their_place() {
        check(r#"{"password"=>"a=b, GET", "to"=>"ann@example.com"}"#, r#"{"password"=>"***", "to"=>"***@***"}"#);
        check("GET /pay cvv=404 pin: 200 door=503", "GET /*** cvv=### pin: ### door=###");
        check("GET /pay PIN is 404", "GET /*** *** *** ###");
        check("id=1 password open=sesame", "id=### *** ***");
        check("id=1 Authorization: Basic open=sesame", "id=### Authorization: *** ***");
        check("born=1990-01-05 id=1800000000 pw=(){}?!", "born=*** id=### pw=***");
        check(r#"{"secrets":{"sesame":["]"]},"status":200}"#, r#"{"secrets":{***},"status":200}"#);
    }

    #[test]
    fn a_word_before_a_separator_need_not_be_a_key() {
        check(r#"{ note: "open, sesame: now", to: 1 }"#, r#"{ note: "***, ***: ***", to: ### }"#);
        check("db://user:sesame@host admin:sesame", "***://***:***@*** ***:***");
        check("id=1 sesame= ab:cd:ef 10:20:30:40", "id=### ***= ***:***:*** ###:###:###:###");
        check(r#"{"ann@example.com":1,"hunter2":2,"sk_live_fake":3}"#, r#"{"***@***":###,"***":###,"***":###}"#);
        check("failed for ann: пароль\u{1b}[2J\u{202e}", "*** *** ***: ***[***");
    }

    fn random_text(random: &mut StdRng, alphabet: &str, length: usize) -> String {
        let alphabet: Vec<char> = alphabet.chars().collect();
        (0..length).map(|_| *alphabet.choose(random).unwrap()).collect()
    }

    /// Its characters are in no template below, so even one of them in a preview is a leak.
    fn random_secret(random: &mut StdRng) -> String {
        let alphabet = ["fjqxz", "FJQXZ", "fjqxzFJQXZ6789", "6789", "éж密\u{7}", "!$%^~"].choose(random).unwrap();
        let mut pieces = Vec::new();
        for _ in 0..random.random_range(1..5) {
            let length = random.random_range(1..12);
            pieces.push(random_text(random, alphabet, length));
        }
        let joint = ["", "-", ".", ":", "/", "@", " ", "+", "_"].choose(random).unwrap();
        pieces.join(joint) + ["", "", "=", "=="].choose(random).unwrap()
    }

    #[test]
    fn no_piece_of_a_planted_secret_is_shown_wherever_the_line_is_cut() {
        const FIELDS: [&str; 17] = [
            "VALUE",
            "\"VALUE\"",
            "KEY VALUE",
            "KEY=VALUE",
            "KEY: VALUE",
            "KEY=\"VALUE\"",
            r#"{"KEY":"VALUE"}"#,
            r#"{"KEY":["a","VALUE"]}"#,
            r#"{"KEY"=>"VALUE"}"#,
            r#"{'KEY': 'VALUE'}"#,
            r#"{"log":"{\"KEY\":\"VALUE\"}"}"#,
            r#""GET /a/VALUE?KEY=VALUE HTTP/1.1" 200"#,
            "https://VALUE:VALUE@host/",
            "VALUE@mail.test",
            "2025-01-05T10:00:00+00:00",
            "status=503",
            "POST",
        ];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..3000 {
            let mut fields = Vec::new();
            for _ in 0..random.random_range(1..5) {
                let key = ["password", "pin", "note", "user", "time"].choose(&mut random).unwrap();
                let field = FIELDS.choose(&mut random).unwrap();
                fields.push(field.replace("KEY", key).replace("VALUE", &random_secret(&mut random)));
            }
            let line = fields.join([" ", ",", "\t", "|", "; "].choose(&mut random).unwrap());
            let cut = random.random_range(0..line.len());
            for part in [line.as_bytes(), &line.as_bytes()[..cut], &line.as_bytes()[cut..]] {
                let shown = shape(part);
                let is_leak = |character: char| !character.is_ascii() || "fjqxzFJQXZ6789\u{7}!$%^~".contains(character);
                assert!(!shown.contains(is_leak), "{line}\n{shown}");
            }
        }
    }

    #[test]
    fn any_text_has_a_short_printable_shape_that_is_its_own_shape() {
        let mut pieces = vec!["pin", "status", "note", "GET", "HTTP/1.1", "200", "10:00:00", "é", "\0", "-", "*", "=>"];
        pieces.extend(PUNCTUATION.split_inclusive(is_punctuation));
        let mut random = StdRng::seed_from_u64(2);
        for _ in 0..2000 {
            let line: String = (0..random.random_range(0..150)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
            let shown = shape(line.as_bytes());
            assert_eq!(shape(shown.as_bytes()), shown, "{line}");
            assert!(shown.len() <= MOST_BYTES_SHOWN);
            assert!(shown.bytes().all(|byte| byte.is_ascii_graphic() || b" \t".contains(&byte)), "{shown}");
        }
    }
}
