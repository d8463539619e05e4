//! Finds the valid name nearest to a mistyped one.

/// The candidate that `name` most resembles, if any does.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = candidates.into_iter().map(|known| (strsim::jaro_winkler(&name, &known.to_lowercase()), known));
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

/// " Did you mean `x`?", or nothing.
pub fn hint<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map(|known| format!(" Did you mean `{known}`?")).unwrap_or_default()
}

/// Puts the nearest name in place of serde's list of every valid one.
pub fn improve_serde_message(message: &str) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    match (message.split_once(", expected"), names.next()) {
        (Some((complaint, _)), Some(name)) if message.starts_with("unknown") => match hint(name, names) {
            hint if hint.is_empty() => message.to_owned(),
            hint => format!("{complaint}.{hint}"),
        },
        _ => message.to_owned(),
    }
}
