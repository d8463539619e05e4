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
    let window = &job.plan().window;
    let from = (window.start != ALWAYS.start).then_some(window.start / MILLISECOND);
    let to = (window.end != ALWAYS.end).then_some(window.end / MILLISECOND);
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
    }
    if !status.is_success() {
        // A proxy in front of the daemon may answer with a body that is not JSON.
        let body: Value = response.json().await.unwrap_or_default();
        match body["error"].as_str() {
            Some(error) => bail!("{error}"),
            None => bail!("the server answered {status}"),
        }
    }
    if response.headers().get("x-truncated").is_some_and(|value| value == "true") {
        eprintln!("The daemon cut the result at its limit; narrow the query, or raise daemon.query_rows.");
    }
    let reader = StreamReader::try_new(std::io::Cursor::new(response.bytes().await?), None)
        .context("the server is not a retryscope daemon")?;
    let schema = reader.schema();
    let batches = reader.collect::<Result<_, _>>()?;
    Ok(Box::pin(MemoryStream::try_new(batches, schema, None)?))
}
