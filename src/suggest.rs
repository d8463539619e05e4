//! Finds the valid name nearest to a mistyped one.

/// The Jaro-Winkler similarity above which two names are near enough for a suggestion.
const LEAST_SIMILARITY: f64 = 0.75;

/// The candidate that `name` most resembles, if any does.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = candidates.into_iter().map(|known| (strsim::jaro_winkler(&name, &known.to_lowercase()), known));
    scored.filter(|(score, _)| *score > LEAST_SIMILARITY).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

/// " Did you mean `x`?", or nothing.
pub fn hint<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map(|known| format!(" Did you mean `{known}`?")).unwrap_or_default()
}

/// Puts the nearest name in place of serde's list of every valid one.
pub fn improve_serde_message(message: &str) -> String {
    if !message.starts_with("unknown") {
        return message.to_owned();
    }
    // The message quotes the unknown name and then each valid one, all in backticks.
    let mut quoted = message.split('`').skip(1).step_by(2);
    if let Some((complaint, _)) = message.split_once(", expected")
        && let Some(unknown) = quoted.next()
        && let Some(known) = nearest(unknown, quoted)
    {
        return format!("{complaint}. Did you mean `{known}`?");
    }
    message.to_owned()
}
