//! Who may read and who may send.

use std::net::{IpAddr, SocketAddr};

use anyhow::ensure;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header, uri::Authority};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{AppState, Failure};

pub const TOKEN: &str = "RETRYSCOPE_TOKEN";
pub const INGEST_TOKEN: &str = "RETRYSCOPE_INGEST_TOKEN";

/// Tokens are kept as hashes, which compare in constant time.
pub struct Access {
    reading: Option<blake3::Hash>,
    sending: Option<blake3::Hash>,
    public_host: Option<String>,
}

impl Access {
    pub fn from_environment(address: SocketAddr, public_url: Option<&str>) -> anyhow::Result<Self> {
        let token = |name| {
            std::env::var(name).ok().filter(|token| !token.is_empty()).map(|token| blake3::hash(token.as_bytes()))
        };
        let reading = token(TOKEN);
        ensure!(
            address.ip().is_loopback() || reading.is_some(),
            "listening on {address} lets others in, so set {TOKEN} to a long random value"
        );
        let public_host = public_url.and_then(|url| Some(url::Url::parse(url).ok()?.host_str()?.to_owned()));
        Ok(Self { reading, sending: token(INGEST_TOKEN).or(reading), public_host })
    }
}

/// A header that is not text reads as `?`, so that it counts as present and matches nothing.
fn header_text(request: &Request, name: header::HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// A bearer token, or a Basic password for senders such as Kong that can only put it in the URL.
fn presented_token(request: &Request) -> Option<blake3::Hash> {
    let (scheme, value) = header_text(request, header::AUTHORIZATION)?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return Some(blake3::hash(value.trim().as_bytes()));
    }
    let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
    let password = pair.splitn(2, |&byte| byte == b':').nth(1)?;
    Some(blake3::hash(password))
}

async fn require(token: Option<blake3::Hash>, request: Request, next: Next) -> Result<Response, Failure> {
    if token.is_some() && presented_token(&request) != token {
        return Err(Failure(StatusCode::UNAUTHORIZED, "send the right token as `Authorization: Bearer TOKEN`".into()));
    }
    Ok(next.run(request).await)
}

pub async fn to_read(State(app): AppState, request: Request, next: Next) -> Result<Response, Failure> {
    require(app.access.reading, request, next).await
}

pub async fn to_send(State(app): AppState, request: Request, next: Next) -> Result<Response, Failure> {
    require(app.access.sending, request, next).await
}

/// Keeps other sites out: one that posts from the user's browser, and one that points its own name at this machine.
pub async fn check_origin(State(app): AppState, request: Request, next: Next) -> Result<Response, Failure> {
    let name_of = |authority: &str| Some(authority.parse::<Authority>().ok()?.host().to_ascii_lowercase());
    let is_public = |authority: &str| app.access.public_host.is_some() && name_of(authority) == app.access.public_host;
    let host = header_text(&request, header::HOST).unwrap_or("localhost");
    let is_loopback = name_of(host).is_some_and(|name| {
        name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    });
    if app.access.reading.is_none() && !is_loopback && !is_public(host) {
        return Err(Failure(
            StatusCode::FORBIDDEN,
            format!("this Host is not allowed; set daemon.public_url or {TOKEN}"),
        ));
    }
    let is_ours =
        |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| authority == host || is_public(authority));
    if !header_text(&request, header::ORIGIN).is_none_or(is_ours) {
        return Err(Failure(StatusCode::FORBIDDEN, "requests from other sites are not allowed".into()));
    }
    Ok(next.run(request).await)
}
