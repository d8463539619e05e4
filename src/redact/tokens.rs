//! Tells a credential by its look, or by the name of the field that holds it.

use std::sync::LazyLock;

use regex::Regex;

use super::masking::regex;
use super::personal;

/// Whether a field of this name is likely to hold a credential.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    ["key", "token", "secret", "auth", "cookie", "password", "session"].iter().any(|word| name.contains(word))
}

/// Whether a word of a path or of free text looks generated: a JWT, a vendor's key, or a long random string.
///
/// A masked word costs little there, so this is quicker to say yes than [`is_credential`].
pub fn is_token(word: &str) -> bool {
    const PREFIXES: [&str; 10] = ["eyJ", "sk_", "sk-", "rk_", "ghp_", "gho_", "github_pat_", "xox", "AKIA", "glpat-"];
    if word.len() < 12 {
        return false;
    }
    let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    let longest_run = word.split(['-', '_', '.', ':']).map(str::len).max().unwrap_or(0);
    let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase) && has(u8::is_ascii_digit);
    PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        || (word.starts_with("bot") && word.contains(':'))
        || (is_mixed && (longest_run >= 20 || word.len() >= 32))
        || (longest_run >= 32 && has(u8::is_ascii_digit))
}

/// Whether a value that should name someone is or holds a credential. A readable name is none, however long.
pub fn is_credential(value: &str) -> bool {
    is_declared_credential(value) || (value.len() >= 13 && (is_random(value) || personal::has_card(value)))
}

/// Whether a value says that it is a credential, by a scheme, a vendor's prefix or a parameter's name.
pub fn is_declared_credential(value: &str) -> bool {
    static MARKED: LazyLock<Regex> = LazyLock::new(|| {
        let marks = [
            r"eyJ[\w-]{9}",
            r"[sr]k_(?:live|test)_\w",
            r"[sr]k[-_](?:[a-z0-9]+[-_])*[A-Za-z0-9]{20}",
            r"(?:gh[pousr]_|github_pat_|glpat-|whsec_|xox[a-z]-)[\w-]{8}",
            r"A[KS]IA[A-Z0-9]{16}",
            r"AIza[\w-]{20}",
            r"[a-z]+://[!-.0-~]*:[!-.0-~]+@",
            r"(?i:token|secret|password|api[-_]?key|credential)=[!-~]",
            r"(?i:bearer)(?:%20|\+)[!-~]",
        ];
        regex(&format!("(?-u)(?:^|[[:punct:] ])(?:{})", marks.join("|")))
    });
    has_scheme(value) || MARKED.is_match(value)
}

/// Whether a value is like an Authorization header. `Basic Plan` and `token service` are names.
fn has_scheme(value: &str) -> bool {
    const SCHEMES: [&str; 8] = ["bearer", "basic", "token", "apikey", "api-key", "digest", "negotiate", "oauth"];
    let Some((scheme, rest)) = value.trim_ascii().split_once(' ') else { return false };
    if !SCHEMES.iter().any(|known| scheme.eq_ignore_ascii_case(known)) {
        return false;
    }
    let is_word = |word: &str| {
        let is_plain = word.len() <= 12 && word.chars().skip(1).all(char::is_lowercase);
        is_plain || word.len() <= 4
    };
    let is_bearer = scheme.eq_ignore_ascii_case("bearer") && !rest.contains(' ');
    is_bearer || !rest.split(' ').all(is_word)
}

fn is_random(value: &str) -> bool {
    static DOMAIN: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)\.[a-z]{2,}(?::\d+)?$"));
    let mut scrambled_length = 0;
    for run in value.split(|character: char| !character.is_ascii_alphanumeric()) {
        let has = |class: fn(&u8) -> bool| run.as_bytes().iter().any(class);
        let is_mixed_case = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
        if is_mixed_case && 2 * letters_in_words(run) < run.len() {
            // Base64 has punctuation at random places, so the runs of one value add up.
            scrambled_length += run.len();
        }
        // Cloud hosts have long hexadecimal labels, which are public.
        let digits = run.bytes().filter(u8::is_ascii_digit).count();
        if !is_mixed_case && run.len() >= 32 && digits >= 3 && !DOMAIN.is_match(value) {
            return true;
        }
    }
    scrambled_length >= 20
}

/// How many letters of a run such as `PaymentWorkerV2` are in words that could be spoken.
fn letters_in_words(run: &str) -> usize {
    static WORD: LazyLock<Regex> = LazyLock::new(|| regex("[A-Za-z][a-z]{2,}"));
    let is_speakable = |word: &&str| {
        let vowels = word.bytes().filter(|letter| b"aeiouAEIOU".contains(letter)).count();
        let rare_letters = word.bytes().filter(|letter| b"jqxzJQXZ".contains(letter)).count();
        5 * vowels >= word.len() && 5 * rare_letters <= word.len()
    };
    WORD.find_iter(run).map(|word| word.as_str()).filter(is_speakable).map(str::len).sum()
}
