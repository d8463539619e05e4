//! StatsD lines, with tags as DogStatsD, InfluxDB or Graphite write them.

use super::collector::{DataPoint, TelemetryCollector, epoch};
use super::labels::{Labels, normalise};
use crate::model::time::Micros;

pub struct StatsdCount {
    name: String,
    labels: Labels,
    value: f64,
    at: Option<Micros>,
}

pub fn read_line(text: &str, collector: &mut TelemetryCollector<'_>) -> Result<(), &'static str> {
    let count = if text.starts_with('#') { None } else { parse_line(text)? };
    match count {
        Some(StatsdCount { name, labels, value, at }) => {
            collector.point(DataPoint { name: &name, labels, value, at, cumulative: false, started_at: None });
        }
        None => collector.ignore(1),
    }
    Ok(())
}

/// Gives `None` for a sound line that counts nothing: a gauge, a set, an event or a service check.
pub fn parse_line(text: &str) -> Result<Option<StatsdCount>, &'static str> {
    const NOT_STATSD: &str = "not a StatsD line";
    if text.starts_with("_e{") || text.starts_with("_sc|") {
        return Ok(None);
    }
    let mut sections = text.split('|');
    let (series, values) = sections.next().and_then(|head| head.split_once(':')).ok_or(NOT_STATSD)?;
    let (name, inline_tags) = series.split_once([',', ';']).unwrap_or((series, ""));
    if name.is_empty() || name.contains([' ', '\t', '"']) {
        return Err(NOT_STATSD);
    }
    let is_timer = match sections.next() {
        Some("c") => false,
        Some("ms" | "h" | "d") => true,
        Some("g" | "s") => return Ok(None),
        _ => return Err(NOT_STATSD),
    };
    let mut value = 0.0;
    for part in values.split(':') {
        let number = part.parse::<f64>().ok().filter(|number| number.is_finite()).ok_or("value is not a number")?;
        value += if is_timer { 1.0 } else { number };
    }

    let mut labels: Labels = inline_tags.split([',', ';']).filter_map(|tag| label(tag, '=')).collect();
    let mut at = None;
    for section in sections {
        if let Some(rate) = section.strip_prefix('@') {
            value /= rate.parse::<f64>().ok().filter(|&rate| rate > 0.0 && rate <= 1.0).ok_or("bad sample rate")?;
        } else if let Some(tags) = section.strip_prefix('#') {
            labels.extend(tags.split(',').filter_map(|tag| label(tag, ':')));
        } else if let Some(time) = section.strip_prefix('T') {
            at = Some(time.parse::<f64>().ok().and_then(epoch).ok_or("bad time")?);
        }
    }
    let name = if is_timer { format!("{name}.count") } else { name.to_owned() };
    Ok(Some(StatsdCount { name, labels, value, at }))
}

/// A tag with no value is dropped: it names no client or status, and may be the tail of a URL with a comma in it.
fn label(tag: &str, separator: char) -> Option<(String, String)> {
    tag.split_once(separator).map(|(name, value)| (normalise(name), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_rates_tags_times_and_packed_values() {
        let count = parse_line("a.b,app=cart:1:2|c|@0.5|#zone:eu:1,canary|c:abc|T1800000000").unwrap().unwrap();
        assert_eq!((count.name.as_str(), count.value, count.at), ("a.b", 6.0, Some(1_800_000_000_000_000)));
        assert_eq!(count.labels, Labels::from([("app".into(), "cart".into()), ("zone".into(), "eu:1".into())]));
    }

    #[test]
    fn a_timer_counts_its_values() {
        let count = parse_line("a:250:90|ms").unwrap().unwrap();
        assert_eq!((count.name.as_str(), count.value), ("a.count", 2.0));
    }

    #[test]
    fn other_lines_are_skipped_or_refused() {
        assert!(matches!(parse_line("a:+4|g"), Ok(None)));
        assert_eq!(parse_line("a:1|c|@0").err(), Some("bad sample rate"));
        assert_eq!(parse_line("a:inf|c").err(), Some("value is not a number"));
        assert_eq!(parse_line("12:30|GET|/").err(), Some("not a StatsD line"));
    }
}
