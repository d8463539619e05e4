//! How the lines of one file are laid out: their format, and the wrappers around it.

use std::sync::Arc;

use super::catalog::Catalog;
use super::pattern::Pattern;
use crate::model::field::Field;

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];
pub const FIELDS_DIRECTIVE: &[u8] = b"#Fields:";

/// The wrappers from the outside in, and then the format.
pub type Layout = Vec<Layer>;

#[derive(Clone, Debug)]
pub struct Layer {
    /// An index into the catalog.
    pub format: usize,
    pub scan: Scan,
}

/// Which of its format's ways of writing a line a layer has.
#[derive(Clone, Debug)]
pub enum Scan {
    Json,
    /// An index into the format's patterns.
    Pattern(usize),
    Regex,
    Columns(Arc<Columns>),
}

#[derive(Debug)]
pub struct Columns {
    pub pattern: Pattern,
    pub header: Vec<u8>,
    pub separator: u8,
}

impl PartialEq for Layer {
    fn eq(&self, other: &Self) -> bool {
        self.format == other.format
            && match (&self.scan, &other.scan) {
                (Scan::Pattern(ours), Scan::Pattern(theirs)) => ours == theirs,
                (ours, theirs) => std::mem::discriminant(ours) == std::mem::discriminant(theirs),
            }
    }
}

/// Every layer that a line without a header could have, best first.
pub fn candidates(catalog: &Catalog) -> Vec<Layer> {
    let mut layers = Vec::new();
    for (index, format) in catalog.0.iter().enumerate() {
        let patterns = (0..format.patterns.len()).map(Scan::Pattern);
        let others = [(!format.keys.is_empty()).then_some(Scan::Json), format.regex.is_some().then_some(Scan::Regex)];
        layers.extend(patterns.chain(others.into_iter().flatten()).map(|scan| Layer { format: index, scan }));
    }
    layers
}

/// The layer of the rows under `line`, if that is a CSV header or a W3C `#Fields` directive.
///
/// `following` is the text after it, whose first row shows a W3C log's separator.
pub fn from_header(catalog: &Catalog, line: &[u8], following: &[u8]) -> Option<Layer> {
    if let Some(names) = line.strip_prefix(FIELDS_DIRECTIVE) {
        let names: Vec<String> = String::from_utf8_lossy(names).split_whitespace().map(str::to_owned).collect();
        let row = following.split(|&byte| byte == b'\n').find(|row| !row.starts_with(b"#") && row.len() > 1);
        let separator = if row.is_some_and(|row| row.contains(&b'\t')) { b'\t' } else { b' ' };
        return with_columns(catalog, &names, separator, line);
    }
    if line.starts_with(b"{") || line.len() > 64 << 10 {
        return None;
    }
    SEPARATORS.into_iter().filter(|separator| line.contains(separator)).find_map(|separator| {
        let mut reader = csv::ReaderBuilder::new().delimiter(separator).trim(csv::Trim::All).from_reader(line);
        let names: Vec<String> = reader.headers().ok()?.iter().map(|name| name.trim_matches('"').to_owned()).collect();
        with_columns(catalog, &names, separator, line)
    })
}

fn with_columns(catalog: &Catalog, names: &[String], separator: u8, header: &[u8]) -> Option<Layer> {
    // Columns are named in words. This also spares looking up every cell of a file that has no header.
    if names.iter().filter(|name| name.starts_with(|first: char| first.is_ascii_digit())).count() > 1 {
        return None;
    }
    catalog.0.iter().enumerate().filter(|(_, format)| !format.keys.is_empty()).find_map(|(index, format)| {
        let (bindings, marks): (Vec<_>, Vec<_>) = names.iter().map(|name| format.keys.resolve(&[name])).unzip();
        let has = |fields: &[Field]| bindings.iter().flatten().any(|binding| fields.contains(&binding.field));
        let is_log = has(&[Field::Time, Field::Start, Field::End, Field::Date])
            && has(&[Field::Status])
            && has(&[Field::Url, Field::Request, Field::Method, Field::RouteTemplate]);
        let is_marked = marks.iter().fold(0, |all, bits| all | bits) == format.keys.all_marks();
        let fits = is_marked && (is_log || has(&[Field::Message]));
        if !fits {
            return None;
        }
        let columns = Columns { pattern: Pattern::columns(&bindings, separator), header: header.to_vec(), separator };
        Some(Layer { format: index, scan: Scan::Columns(Arc::new(columns)) })
    })
}
