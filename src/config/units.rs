//! Values that the configuration and the command line spell alike: lengths of time, sizes and networks.

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer};

/// A span is shorter than this, so that adding it to a time in microseconds cannot overflow.
const CENTURY_SECONDS: i64 = 100 * 365 * 86_400;

/// A length of time such as `90s`, `15m` or `7d`. A bare number is seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub SignedDuration);

/// A number of bytes such as `512MB` or `2GiB`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

/// An address or a CIDR range.
#[derive(Clone, Copy, Debug)]
pub struct Network(pub ipnet::IpNet);

impl Span {
    pub fn micros(self) -> i64 {
        self.0.as_micros() as i64
    }
}

impl std::str::FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let in_days = jiff::SpanRelativeTo::days_are_24_hours();
        let duration = match text.parse::<f64>() {
            Ok(seconds) => SignedDuration::try_from_secs_f64(seconds),
            Err(_) => text.parse::<jiff::Span>().and_then(|span| span.to_duration(in_days)),
        };
        match duration {
            Ok(duration) if !duration.is_negative() && duration.as_secs() < CENTURY_SECONDS => Ok(Self(duration)),
            _ => Err(format!("`{text}` is not a length of time such as 90s, 15m or 7d")),
        }
    }
}

impl std::str::FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = if unit.is_empty() { Ok(bytesize::Unit::Byte) } else { unit.parse() };
        match (number.trim().parse::<f64>(), unit) {
            (Ok(number), Ok(unit)) if number > 0.0 => Ok(Self((number * unit.bytes() as f64) as u64)),
            _ => Err(format!("`{text}` is not a size such as 512MB or 2GiB")),
        }
    }
}

impl std::str::FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(Into::into));
        network.map(Self).map_err(|_| format!("`{text}` is not an address or a range such as 10.0.0.0/8"))
    }
}

/// Deserializes a string, or a bare number, through `FromStr`.
macro_rules! deserialize_from_text {
    ($($name:ty),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let value = toml::Value::deserialize(deserializer)?;
                let parsed = match value.as_str() {
                    Some(text) => text.parse(),
                    None => value.to_string().parse(),
                };
                parsed.map_err(serde::de::Error::custom)
            }
        }
    )*};
}
deserialize_from_text!(Span, Size, Network);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_decimal_unless_its_unit_has_an_i() {
        for (text, bytes) in [
            ("512", 512),
            ("512B", 512),
            ("1000000000.0", 1_000_000_000),
            ("3k", 3_000),
            ("512MB", 512_000_000),
            ("512M", 512_000_000),
            ("512 mb", 512_000_000),
            ("1.5GB", 1_500_000_000),
            ("2TB", 2_000_000_000_000),
            ("64Ki", 64 << 10),
            ("256mib", 256 << 20),
            ("2GiB", 2 << 30),
            ("0.5TiB", 1 << 39),
        ] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
    }

    #[test]
    fn a_size_is_a_positive_number_with_a_known_unit() {
        for text in ["", "0", "-1MB", "MB", "5 parsecs"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
