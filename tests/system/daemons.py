"""`retryscope serve` under test, and a receiver for what it sends."""

import json
import time
from collections.abc import Callable, Iterable
from http.client import HTTPMessage
from typing import Any

from support import BINARY, STORM, Answer, Body, Case, Json, Reply, T, eventually, fetch, free_port

# Seconds into fixtures/storm.toml.
MID_STORM = 135


class DaemonCase(Case):
    def setUp(self) -> None:
        super().setUp()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def serve(
        self, *paths: object, config: str | None = None, env: dict[str, str] | None = None, ready: bool = True
    ) -> None:
        if config is not None:
            self.write("retryscope.toml", config)
        options = ["--listen", f"127.0.0.1:{self.port}", "--data-dir", "data"]
        self.daemon = self.start(BINARY, "serve", *paths, *options, port=self.port, env=env)
        if ready:
            self.until("the daemon is ready", lambda: self.fetch("/readyz").status == 200)

    def until(self, what: str, check: Callable[[], T]) -> T:
        return self.daemon.wait_until(what, check)

    def fetch(self, path: str, *arguments: Any, **options: Any) -> Reply:
        return fetch(self.port, path, *arguments, **options)

    def post(self, body: Body, **options: Any) -> None:
        reply = self.fetch("/api/v1/logs", body, **options)
        self.assertEqual(reply.status, 200, reply.body)

    def health(self) -> Json:
        return self.fetch("/api/v1/health").json()

    def until_used(self, count: int) -> None:
        self.until(f"{count} lines are stored", lambda: self.health()["used"] >= count)

    def query(self, sql: str) -> list[Json]:
        return self.fetch("/api/v1/query", {"sql": sql}).json()["rows"]

    def until_rows(self, sql: str, expected: list[Json]) -> None:
        try:
            self.until("the query gives these rows", lambda: self.query(sql) == expected)
        except AssertionError:
            self.assertEqual(self.query(sql), expected)

    def alerts(self, state: str) -> list[Json]:
        return [alert for alert in self.fetch("/api/v1/alerts").json()["alerts"] if alert["state"] == state]

    def findings(self) -> list[Json]:
        reply = self.fetch("/api/v1/findings")
        return [] if reply.status == 503 else reply.json()

    def summary(self) -> Json:
        reply = self.fetch("/api/v1/report")
        return {} if reply.status == 503 else reply.json()["summary"]

    def let_alerts_move(self) -> None:
        """Gives a page that must not come several evaluations in which to do so."""
        time.sleep(3 + 4 * (self.health()["evaluation_seconds"] or 0))

    def storm(self, seconds_ago: int = 300) -> tuple[str, str]:
        """The log of a storm up to its height, and the rest of it, in which it ends."""
        start = int(time.time()) - seconds_ago
        log = self.generate(STORM, "--start", start).splitlines(keepends=True)
        height = next(index for index, line in enumerate(log) if json.loads(line)["time"] > start + MID_STORM)
        return "".join(log[:height]), "".join(log[height:])


class Receiver:
    """Keeps the messages that it accepts. It first answers with each of `refusals`."""

    def __init__(self, case: Case, refusals: Iterable[int] = ()) -> None:
        self.refusals = list(refusals)
        self.messages = []
        self.authorization = None
        self.url = f"http://127.0.0.1:{case.mock(self.answer)}/hook/s3cr3t-path"

    def answer(self, _path: str, headers: HTTPMessage, body: bytes) -> Answer:
        if self.refusals:
            return self.refusals.pop(0), {"Retry-After": 1}, "no"
        self.authorization = headers["Authorization"]
        self.messages.append(json.loads(body))
        return 200, {}, "ok"

    def notifier(self, kind: str = "webhook") -> str:
        return f'[[notifiers]]\nkind = "{kind}"\nurl = "{self.url}"\n'

    def pages(self) -> list[tuple[str, str]]:
        return [(message["status"], message["commonLabels"]["alertname"]) for message in self.messages]

    def until(self, count: int) -> None:
        eventually(f"{count} messages arrive", lambda: len(self.messages) >= count)
