//! `query --server`: asks a daemon.

use anyhow::{Context, bail};
use arrow::ipc::reader::StreamReader;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::memory::MemoryStream;
use serde_json::{Value, json};

use crate::daemon::http::TOKEN;
use crate::model::time::{ALWAYS, MILLISECOND};
use crate::pipeline::Job;

pub async fn query(server: &url::Url, sql: &str, job: &Job) -> anyhow::Result<SendableRecordBatchStream> {
    let window = &job.plan.window;
    let [from, to] = [(window.start, ALWAYS.start), (window.end, ALWAYS.end)]
        .map(|(end, open)| (end != open).then_some(end / MILLISECOND));
    let mut url = server.clone();
    url.set_path(&format!("{}/api/v1/query", server.path().trim_end_matches('/')));
    let mut request = reqwest::Client::builder()
        .no_proxy()
        .build()?
        .post(url)
        .json(&json!({ "sql": sql, "from": from, "to": to, "format": "arrow" }));
    if let Ok(token) = std::env::var(TOKEN) {
        request = request.bearer_auth(token);
    }
    let response = request.send().await.map_err(reqwest::Error::without_url).context("cannot reach the daemon")?;
    let status = response.status();
    if status == reqwest::StatusCode::UNAUTHORIZED {
        bail!("the daemon wants its token; set {TOKEN}");
    } else if !status.is_success() {
        let body: Value = response.json().await.unwrap_or_default();
        bail!("{}", body["error"].as_str().map_or_else(|| format!("the server answered {status}"), str::to_owned));
    }
    if response.headers().get("x-truncated").is_some_and(|value| value == "true") {
        eprintln!("The daemon cut the result at its limit; narrow the query, or raise daemon.query_rows.");
    }
    let reader = StreamReader::try_new(std::io::Cursor::new(response.bytes().await?), None)
        .context("the server is not a retryscope daemon")?;
    let schema = reader.schema();
    Ok(Box::pin(MemoryStream::try_new(reader.collect::<Result<_, _>>()?, schema, None)?))
}
