//! The strings that differ from request to request. They are packed with it, joined with a NUL after each.

use crate::model::field::Field;

/// Their order, which datasets store. `Url` stands for the path.
pub const ORDER: [Field; 12] = [
    Field::Url,
    Field::TraceId,
    Field::Service,
    Field::Deployment,
    Field::OperationId,
    Field::QuotaScope,
    Field::Delay,
    Field::NextAttemptAt,
    Field::DelaySource,
    Field::Decision,
    Field::BatchItems,
    Field::FailedItems,
];

pub fn read(joined: &[u8], field: Field) -> Option<&str> {
    let position = ORDER.iter().position(|&known| known == field)?;
    str::from_utf8(joined.split(|&byte| byte == 0).nth(position)?).ok().filter(|part| !part.is_empty())
}
