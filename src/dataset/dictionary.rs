//! Reads a dictionary-encoded column of strings, so that each distinct string is looked up once.

use anyhow::Context;
use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::datatypes::Int32Type;

use crate::model::request::Request;

pub struct DictionaryColumn<'a> {
    /// For each row, its index into `values` plus one, or 0 for null.
    pub keys: Vec<u32>,
    values: Option<&'a StringArray>,
}

impl<'a> DictionaryColumn<'a> {
    pub fn new(array: &'a dyn Array) -> anyhow::Result<Self> {
        let wrong_type = || format!("it holds {}", array.data_type());
        let dictionary = array.as_dictionary_opt::<Int32Type>().with_context(wrong_type)?;
        let values = dictionary.values().as_string_opt().with_context(wrong_type)?;
        let keys = match dictionary.null_count() {
            0 => dictionary.keys().values().iter().map(|&key| key as u32 + 1).collect(),
            _ => dictionary.keys().iter().map(|key| key.map_or(0, |key| key as u32 + 1)).collect(),
        };
        Ok(Self { keys, values: Some(values) })
    }

    /// A column that is not in the batch is all nulls.
    pub fn of(batch: &'a RecordBatch, name: &str) -> anyhow::Result<Self> {
        match batch.column_by_name(name) {
            Some(array) => Self::new(array.as_ref()).with_context(|| format!("cannot read its {name} column")),
            None => Ok(Self { keys: vec![0; batch.num_rows()], values: None }),
        }
    }

    pub fn get(&self, row: usize) -> Option<&'a str> {
        Some(self.values?.value(self.keys[row].checked_sub(1)? as usize))
    }

    /// Empty for null.
    pub fn bytes(&self, row: usize) -> &'a [u8] {
        self.get(row).unwrap_or_default().as_bytes()
    }

    /// Sets a field of each request whose string is not null. Each distinct string is translated once.
    pub fn fill<T: Copy>(
        &self,
        requests: &mut [Request],
        translate: impl FnMut(&str) -> T,
        mut set: impl FnMut(&mut Request, T),
    ) {
        let Some(values) = self.values else { return };
        let translated: Vec<T> = values.iter().map(Option::unwrap_or_default).map(translate).collect();
        for (request, &key) in requests.iter_mut().zip(&self.keys) {
            if key != 0 {
                set(request, translated[key as usize - 1]);
            }
        }
    }
}
