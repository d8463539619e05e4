//! What a rule can ask of its input, in the `needs` line of its header.

use strum::{EnumString, VariantNames};

use crate::config::Config;
use crate::model::field::{Field, FieldSet};
use crate::model::tally::Tally;
use crate::parse::UPSTREAM_FIELDS;
use crate::parse::decode::wait::WAIT_FIELDS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Requirement {
    Wait,
    Subsecond,
    IdempotencyKey,
    OperationId,
    Client,
    Org,
    UserAgent,
    Upstream,
    ErrorCode,
    Events,
}

impl Requirement {
    pub fn is_met(self, input: &Tally, config: &Config) -> bool {
        let logged: FieldSet = input.fields.iter().collect();
        let logs = |fields: &[Field]| fields.iter().any(|field| input.fields.contains(field));
        match self {
            Self::Wait => !logged.is_disjoint(WAIT_FIELDS) || config.stated_wait.is_some(),
            Self::Subsecond => input.subsecond,
            Self::IdempotencyKey => logs(&[Field::IdempotencyKey]),
            Self::OperationId => logs(&[Field::IdempotencyKey, Field::OperationId]),
            Self::Client => logs(&[
                Field::Client,
                Field::Secret,
                Field::ChosenClient,
                Field::ChosenSecret,
                Field::Ip,
                Field::ForwardedFor,
                Field::Service,
            ]),
            Self::Org => logs(&[Field::Org]),
            Self::UserAgent => logs(&[Field::UserAgent, Field::Deployment]),
            Self::Upstream => !logged.is_disjoint(UPSTREAM_FIELDS),
            Self::ErrorCode => logs(&[Field::ErrorCode]),
            Self::Events => input.events > 0,
        }
    }

    /// What to say of an input that does not meet it.
    pub fn lack(self) -> &'static str {
        match self {
            Self::Wait => "the log has no Retry-After field",
            Self::Subsecond => "the log's stamps are whole seconds",
            Self::IdempotencyKey => "the log has no Idempotency-Key field",
            Self::OperationId => "the log has no operation id or idempotency key",
            Self::Client => "the log names no client and no address",
            Self::Org => "the log has no org field",
            Self::UserAgent => "the log has no User-Agent or deployment",
            Self::Upstream => "the log does not show the gateway's upstream tries",
            Self::ErrorCode => "the log has no field for the body's error code",
            Self::Events => "there are no client events",
        }
    }
}
