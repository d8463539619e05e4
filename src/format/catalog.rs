//! Every known format, compiled for the scanners.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, anyhow, bail};
use include_dir::{Dir, include_dir};
use regex::bytes::Regex;

use super::binding::Binding;
use super::definition::{Definition, field_named};
use super::keys::Keys;
use super::pasted;
use super::pattern::Pattern;
use crate::model::field::Field;

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/formats");

/// A user's format outranks every built-in one.
const USER_PRIORITY: i32 = 10_000;

pub static BUILT_IN: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let parse = |file: &include_dir::File<'_>| {
        // The samples come last and are most of the file. Only tests need them.
        let text = String::from_utf8_lossy(file.contents());
        let definition = text.split_once("[[samples]]").map_or(&*text, |(definition, _)| definition);
        toml::from_str(definition).unwrap_or_else(|error| panic!("{}: {error}", file.path().display()))
    };
    FILES.files().map(parse).collect()
});

/// The text of a file under `formats/`.
pub fn built_in_file(path: &str) -> Option<&'static str> {
    FILES.get_file(path)?.contents_utf8()
}

pub struct Format {
    pub definition: Definition,
    pub patterns: Vec<Pattern>,
    /// The regular expression, with the binding of each of its groups.
    pub regex: Option<(Regex, Vec<Option<Binding>>)>,
    pub keys: Keys,
}

/// Formats in the order that they are tried.
pub struct Catalog(pub Vec<Format>);

impl Catalog {
    /// `client_field` is a JSON key or column that the user has chosen to name clients by.
    pub fn new(custom: &[Definition], client_field: Option<(&str, Field)>) -> anyhow::Result<Self> {
        let common = BUILT_IN.iter().find(|format| format.name == "common").context("no common format")?;
        let custom =
            custom.iter().map(|format| Definition { priority: format.priority + USER_PRIORITY, ..format.clone() });
        let mut formats = Vec::new();
        for definition in custom.chain(BUILT_IN.iter().cloned()) {
            let name = definition.name.clone();
            let mut format = compile(definition, &common.keys).with_context(|| format!("format `{name}`"))?;
            if let Some((name, field)) = client_field.filter(|_| !format.keys.is_empty()) {
                let usual = format.keys.resolve(&[name]).0.map(|binding| binding.field);
                if usual.is_some_and(|usual| {
                    [Field::Url, Field::Request, Field::Query, Field::Status, Field::Time].contains(&usual)
                }) {
                    bail!("`{name}` describes the request, and cannot name its client");
                }
                format.keys.prefer(name, if usual == Some(Field::Secret) { Field::ChosenSecret } else { field });
            }
            formats.push(format);
        }
        formats.sort_by_key(|format| (-format.definition.priority, format.definition.name.clone()));
        Ok(Self(formats))
    }
}

fn compile(mut definition: Definition, common: &BTreeMap<Field, Vec<String>>) -> anyhow::Result<Format> {
    let none = BTreeMap::new();
    let field_of = |name: &str| Keys::new(&none, common, &[]).resolve(&[name]).0.map(|binding| binding.field);
    let pasted = [
        definition.nginx.as_deref().map(|text| pasted::from_nginx(text, &field_of)),
        definition.apache.as_deref().map(|text| pasted::from_apache(text, &field_of)),
        definition.envoy.as_deref().map(|text| pasted::from_envoy(text, &field_of)),
    ];
    for translated in pasted.into_iter().flatten() {
        let translated = translated.map_err(|cause| anyhow!(cause))?;
        definition.stamp = translated.stamp;
        if !translated.pattern.is_empty() {
            definition.patterns.push(translated.pattern);
        }
        definition.keys.extend(translated.keys);
    }
    let patterns = definition.patterns.iter().map(|pattern| Pattern::compile(pattern).map_err(|cause| anyhow!(cause)));
    let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
    let regex = definition.regex.as_deref().map(compile_regex).transpose()?;
    let keys = Keys::new(&definition.keys, if definition.common_keys { common } else { &none }, &definition.marks);
    if patterns.is_empty() && regex.is_none() && keys.is_empty() {
        bail!("it needs one of `nginx`, `apache`, `envoy`, `patterns`, `keys` and `regex`");
    }
    Ok(Format { definition, patterns, regex, keys })
}

fn compile_regex(source: &str) -> anyhow::Result<(Regex, Vec<Option<Binding>>)> {
    let regex = Regex::new(source)?;
    let binding = |name| field_named(name).map(|field| Binding { field, rank: 0 }).map_err(|cause| anyhow!(cause));
    let bindings = regex.capture_names().map(|name| name.map(binding).transpose()).collect::<Result<_, _>>()?;
    Ok((regex, bindings))
}
