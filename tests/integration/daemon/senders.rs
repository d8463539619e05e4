//! What log shippers and telemetry SDKs send.
