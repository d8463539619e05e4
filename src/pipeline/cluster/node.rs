//! Ballista's own scheduler and executor, with retryscope's function and with S3.

use std::net::SocketAddr;
use std::sync::Arc;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::start_server;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use object_store::ObjectStore;
use url::Url;

use crate::input::s3::S3Bucket;

const HEARTBEAT_SECONDS: u64 = 5;
/// An executor that has been silent this long is taken for dead, and its tasks go to the others.
const DEAD_AFTER_SECONDS: u64 = 30;

/// Opens an S3 bucket when it is first named. Stores do not travel with a plan, so each node does this for itself.
#[derive(Debug, Default)]
struct Stores(DefaultObjectStoreRegistry);

impl ObjectStoreRegistry for Stores {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if url.scheme() == "s3" && self.0.get_store(url).is_err() {
            let (bucket, _) = S3Bucket::open(url.as_str()).map_err(|error| DataFusionError::External(error.into()))?;
            self.0.register_store(url, bucket.store);
        }
        self.0.get_store(url)
    }
}

fn runtime() -> Result<Arc<RuntimeEnv>> {
    RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(Stores::default())).build_arc()
}

pub fn session_state(mut config: SessionConfig) -> Result<SessionState> {
    config.options_mut().execution.time_zone = Some("+00:00".to_owned());
    let state = ballista_core::utils::default_session_builder(config)?;
    let mut state = SessionStateBuilder::new_from_existing(state).with_runtime_env(runtime()?).build();
    crate::sql::functions::register(&mut state)?;
    state.register_udf(Arc::new(super::task::function()))?;
    Ok(state)
}

pub async fn scheduler(address: SocketAddr, name: Option<&str>) -> anyhow::Result<()> {
    let config = SchedulerConfig {
        bind_host: address.ip().to_string(),
        bind_port: address.port(),
        external_host: name.map_or_else(|| address.ip().to_string(), str::to_owned),
        executor_timeout_seconds: DEAD_AFTER_SECONDS,
        no_executors_grace_period_seconds: DEAD_AFTER_SECONDS,
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        override_session_builder: Some(Arc::new(session_state)),
        ..SchedulerConfig::default()
    };
    Ok(start_server(BallistaCluster::new_from_config(&config).await?, address, Arc::new(config)).await?)
}

pub async fn executor(
    scheduler: (&str, u16),
    address: SocketAddr,
    control_port: u16,
    name: Option<&str>,
) -> anyhow::Result<()> {
    let config = ExecutorProcessConfig {
        bind_host: address.ip().to_string(),
        port: address.port(),
        grpc_port: control_port,
        external_host: Some(name.map_or_else(|| address.ip().to_string(), str::to_owned)),
        scheduler_host: scheduler.0.to_owned(),
        scheduler_port: scheduler.1,
        scheduler_connect_timeout_seconds: 60,
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        override_function_registry: Some(Arc::new((&session_state(SessionConfig::new())?).into())),
        override_runtime_producer: Some(Arc::new(|_: &SessionConfig| runtime())),
        ..ExecutorProcessConfig::default()
    };
    Ok(start_executor_process(Arc::new(config)).await?)
}
