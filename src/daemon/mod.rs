pub mod alerts;
pub mod follow;
pub mod notify;
