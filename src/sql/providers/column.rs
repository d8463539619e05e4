//! A column of a derived table: which lane holds it, and what that lane's integers stand for.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{
    DataType, Field, Float64Type, Int32Type, Schema, SchemaRef, TimeUnit, TimestampMicrosecondType,
};

use crate::model::field::Field as LogField;
use crate::table::arrays::pick;
use crate::table::interner::{Name, Names};

#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub name: &'static str,
    pub about: &'static str,
    pub storage: Storage,
    pub form: Form,
}

/// Where a column's values are in a chunk. Several columns may share a lane.
#[derive(Clone, Copy, Debug)]
pub enum Storage {
    Lane(usize),
    /// The first lane plus the second, where that is not null.
    SumOfLanes(usize, usize),
    /// One of each request's own strings, which for any form but [`Form::Text`] spells an integer.
    Text(LogField),
}

#[derive(Clone, Copy, Debug)]
pub enum Form {
    Time,
    Integer,
    /// An integer that is known to fit 32 bits.
    SmallInteger,
    /// A number that is stored in so many parts of one.
    Fraction(i64),
    /// Whether the value has any of these bits.
    Flag(i64),
    /// The first word if the value has none of these bits, and otherwise the second.
    Either(i64, [&'static str; 2]),
    /// An index into a short list of words.
    Word(fn() -> Vec<&'static str>),
    /// A number that leads to an interned string.
    Interned(fn(&Names, usize) -> Name),
    Text,
}

pub fn schema(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(Column::field).collect::<Vec<_>>()))
}

impl Column {
    fn field(&self) -> Field {
        let data_type = match self.form {
            Form::Time => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Form::Integer => DataType::Int64,
            Form::SmallInteger => DataType::Int32,
            Form::Fraction(_) => DataType::Float64,
            Form::Flag(_) => DataType::Boolean,
            Form::Either(..) | Form::Word(_) | Form::Interned(_) | Form::Text => DataType::Utf8View,
        };
        Field::new(self.name, data_type, true)
    }

    pub fn reads_lane(&self, lane: usize) -> bool {
        match self.storage {
            Storage::Lane(own) => own == lane,
            Storage::SumOfLanes(first, second) => first == lane || second == lane,
            Storage::Text(_) => false,
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.storage, Storage::Text(_))
    }
}

impl Form {
    /// The array that SQL sees for a lane's `values`.
    pub fn build(self, values: Int64Array, names: &Names) -> ArrayRef {
        let numbers = values.values();
        match self {
            Self::Time => Arc::new(values.reinterpret_cast::<TimestampMicrosecondType>().with_timezone_utc()),
            Self::Integer => Arc::new(values),
            Self::SmallInteger => Arc::new(values.unary::<_, Int32Type>(|value| value as i32)),
            Self::Fraction(unit) => Arc::new(values.unary::<_, Float64Type>(|value| value as f64 / unit as f64)),
            Self::Flag(mask) => {
                let flags = BooleanBuffer::collect_bool(values.len(), |index| numbers[index] & mask != 0);
                Arc::new(BooleanArray::new(flags, None))
            }
            Self::Either(mask, words) => {
                pick(&StringViewArray::from(words.to_vec()), numbers.iter().map(|value| Name::from(value & mask != 0)))
            }
            Self::Word(words) => {
                let pool: StringViewArray = std::iter::once(None).chain(words().into_iter().map(Some)).collect();
                pick(&pool, values.iter().map(|value| value.map_or(0, |value| value as Name + 1)))
            }
            Self::Interned(name) => pick(&names.strings, numbers.iter().map(|&value| name(names, value as usize))),
            Self::Text => Arc::new(values.iter().map(|value| Some(value?.to_string())).collect::<StringViewArray>()),
        }
    }
}
