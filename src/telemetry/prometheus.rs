//! Prometheus's text format, OpenMetrics, and the results of its query API.

use serde_json::Value;

use super::collector::{DataPoint, TelemetryCollector, epoch};
use super::json::{items, number};
use super::labels::{Labels, normalise};
use crate::model::time::Micros;

pub struct TextSample {
    pub name: String,
    pub labels: Labels,
    value: f64,
    at: Option<Micros>,
}

pub fn read_text(bytes: &[u8], collector: &mut TelemetryCollector<'_>) {
    // A family's samples follow its TYPE line, so only the latest gauge needs remembering.
    let mut gauge = String::new();
    collector.each_line(bytes, |text, collector| {
        if let Some(comment) = text.strip_prefix('#') {
            if let ["TYPE", name, "gauge"] = comment.split_whitespace().collect::<Vec<_>>()[..] {
                gauge = name.trim_matches('"').to_owned();
            }
            collector.ignore(1);
            return Ok(());
        }
        let TextSample { name, labels, value, at } = parse_line(text)?;
        if name == gauge || !is_count(&name) {
            collector.ignore(1);
        } else {
            collector.point(DataPoint { name: &name, labels, value, at, cumulative: true, started_at: None });
        }
        Ok(())
    });
}

/// Creation times and histogram buckets share a counter's name, and a wildcard must not catch them.
fn is_count(name: &str) -> bool {
    !name.ends_with("_created") && !name.ends_with("_bucket")
}

pub fn parse_line(text: &str) -> Result<TextSample, &'static str> {
    let (name, rest) = text.split_at(text.find(|letter: char| !is_name_letter(letter)).unwrap_or(text.len()));
    let (mut labels, rest) = match rest.trim_start().strip_prefix('{') {
        Some(inside) => parse_labels(inside).ok_or("broken labels")?,
        None if rest.starts_with([' ', '\t']) => (Labels::new(), rest),
        None => return Err("not a Prometheus sample"),
    };
    let name = labels.remove("__name__").unwrap_or_else(|| name.to_owned());
    if name.is_empty() || name.starts_with(|letter: char| letter.is_ascii_digit()) {
        return Err("not a Prometheus sample");
    }
    // An exemplar may follow a `#`.
    let mut words = rest.split('#').next().unwrap_or(rest).split_whitespace();
    let value = words.next().and_then(|word| word.parse::<f64>().ok()).ok_or("value is not a number")?;
    let at = match words.next() {
        Some(word) => Some(word.parse::<f64>().ok().and_then(epoch).ok_or("bad time")?),
        None => None,
    };
    match words.next() {
        Some(_) => Err("not a Prometheus sample"),
        None => Ok(TextSample { name, labels, value, at }),
    }
}

fn is_name_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | ':' | '.')
}

/// Reads from after `{`, and returns what follows `}`.
fn parse_labels(mut rest: &str) -> Option<(Labels, &str)> {
    let mut labels = Labels::new();
    loop {
        rest = rest.trim_start_matches([' ', '\t', ',']);
        if let Some(after) = rest.strip_prefix('}') {
            return Some((labels, after));
        }
        let is_quoted = rest.starts_with('"');
        let (name, after) = if is_quoted {
            unquote(rest)?
        } else {
            let (name, after) = rest.split_at(rest.find(|letter: char| !is_name_letter(letter))?);
            (name.to_owned(), after)
        };
        if let Some(quoted) = after.trim_start().strip_prefix('=') {
            let (value, after) = unquote(quoted.trim_start())?;
            labels.insert(normalise(&name), value);
            rest = after;
        } else if is_quoted {
            labels.insert("__name__".to_owned(), name);
            rest = after;
        } else {
            return None;
        }
    }
}

fn unquote(text: &str) -> Option<(String, &str)> {
    let mut letters = text.strip_prefix('"')?.chars();
    let mut value = String::new();
    loop {
        match letters.next()? {
            '"' => return Some((value, letters.as_str())),
            '\\' => match letters.next()? {
                'n' => value.push('\n'),
                escaped => value.push(escaped),
            },
            letter => value.push(letter),
        }
    }
}

/// Reads the answer to a range query or an instant query.
pub fn read_query_result(document: &Value, collector: &mut TelemetryCollector<'_>) {
    let Some(result) = document["data"]["result"].as_array() else {
        return collector.reject("not a successful Prometheus query");
    };
    for series in result {
        let points = series.get("value").map_or(items(&series["values"]), std::slice::from_ref);
        let pairs = series["metric"].as_object().into_iter().flatten();
        let mut labels: Labels =
            pairs.filter_map(|(name, value)| Some((normalise(name), value.as_str()?.to_owned()))).collect();
        let Some(name) = labels.remove("__name__") else {
            collector.reject("series has no name: query the counter itself, not a rate or a sum");
            continue;
        };
        if points.is_empty() || !is_count(&name) || !collector.wants(&name) {
            collector.ignore(points.len().max(1));
            continue;
        }
        for point in points {
            match (number(&point[0]).and_then(epoch), number(&point[1])) {
                (None, _) => collector.reject("bad time"),
                (_, None) => collector.reject("value is not a number"),
                (at, Some(value)) => {
                    let labels = labels.clone();
                    collector.point(DataPoint { name: &name, labels, value, at, cumulative: true, started_at: None });
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_escapes_quoted_names_and_exemplars() {
        let line = parse_line(r#"{"a.b", "c.d"="x\"}#\n", e="",} 1e3 1800000000.5 # {trace_id="f"} 1"#).unwrap();
        assert_eq!((line.name.as_str(), line.value, line.at), ("a.b", 1000.0, Some(1_800_000_000_500_000)));
        assert_eq!(line.labels["c_d"], "x\"}#\n");
        assert_eq!(parse_line("a 1 1800000000500").unwrap().at, line.at);
    }

    #[test]
    fn broken_lines_say_why() {
        for (text, cause) in [
            ("a{b=\"c} 1", "broken labels"),
            ("a{b} 1", "broken labels"),
            ("a one", "value is not a number"),
            ("a 1 NaN", "bad time"),
            ("a,1", "not a Prometheus sample"),
        ] {
            assert_eq!(parse_line(text).err(), Some(cause), "{text}");
        }
    }
}
