//! Accepts connections, and keeps them from using up the descriptors that the store and the notifiers need.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, Id, JoinSet};

/// A connection is closed once it has waited this long for a request's headers. Senders close an idle one sooner, so
/// they never write to a connection that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(100);
/// A new connection must begin its first request sooner.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(15);
const MOST_CONNECTIONS: u64 = 4096;

/// Decides which connection is closed to make room for a new one: the least in this order, which is the longest idle.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Activity {
    is_answering: bool,
    since: Instant,
}

type SharedActivity = Arc<Mutex<Activity>>;

/// Raises the limit on descriptors as far as it may, and returns how many connections fit beside everything else.
fn room_for_connections() -> usize {
    let descriptors = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(256);
    (descriptors / 2).min(MOST_CONNECTIONS) as usize
}

/// Serves until `stopping` changes, and then until the requests that have begun are answered.
pub async fn serve(listener: TcpListener, router: Router, mut stopping: watch::Receiver<()>) {
    let room = room_for_connections();
    let mut tasks = JoinSet::new();
    let mut open = HashMap::<Id, (AbortHandle, SharedActivity)>::new();
    loop {
        // A connection that has been told to go holds its descriptor until its task has ended.
        let has_room = tasks.len() <= room;
        tokio::select! {
            _ = stopping.changed() => break,
            Some(ended) = tasks.join_next_with_id() => {
                let id = match ended {
                    Ok((id, ())) => id,
                    Err(error) => error.id(),
                };
                open.remove(&id);
            }
            accepted = listener.accept(), if has_room => {
                let Ok((stream, _)) = accepted else {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                if open.len() >= room
                    && let Some((idlest, _)) = open.values().min_by_key(|(_, activity)| *activity.lock())
                {
                    idlest.abort();
                }
                let activity = Arc::new(Mutex::new(Activity { is_answering: false, since: Instant::now() }));
                let task = tasks.spawn(serve_connection(stream, router.clone(), activity.clone(), stopping.clone()));
                open.insert(task.id(), (task, activity));
            }
        }
    }
    drop(listener);
    while tasks.join_next().await.is_some() {}
}

async fn serve_connection(
    stream: TcpStream,
    router: Router,
    activity: SharedActivity,
    mut stopping: watch::Receiver<()>,
) {
    tokio::select! {
        biased;
        spoke = tokio::time::timeout(FIRST_BYTE_TIMEOUT, stream.readable()) => if spoke.is_err() { return },
        _ = stopping.changed() => return,
    }
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |request| {
        let activity = activity.clone();
        *activity.lock() = Activity { is_answering: true, since: Instant::now() };
        let answer = router.call(request);
        async move {
            let response = answer.await;
            *activity.lock() = Activity { is_answering: false, since: Instant::now() };
            response
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => {}
        _ = stopping.changed() => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
