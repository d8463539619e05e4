"""`retryscope serve` under test, and a receiver for what it sends."""

import json
import time
from collections.abc import Callable
from http.client import HTTPMessage
from typing import Any

from support import BINARY, STORM, Answer, Case, Json, Reply, T, eventually, fetch, free_port

# Seconds into fixtures/storm.toml.
MID_STORM = 135


class DaemonCase(Case):
    def setUp(self) -> None:
        super().setUp()
        self.port = free_port()

    def serve(self, *paths: object, config: str | None = None) -> None:
        if config is not None:
            self.write("retryscope.toml", config)
        options = ["--listen", f"127.0.0.1:{self.port}", "--data-dir", "data"]
        self.daemon = self.start(BINARY, "serve", *paths, *options, port=self.port)
        self.until("the daemon is ready", lambda: self.fetch("/readyz").status == 200)

    def until(self, what: str, check: Callable[[], T]) -> T:
        return self.daemon.wait_until(what, check)

    def fetch(self, path: str, *arguments: Any, **options: Any) -> Reply:
        return fetch(self.port, path, *arguments, **options)

    def health(self) -> Json:
        return self.fetch("/api/v1/health").json()

    def alerts(self, state: str) -> list[Json]:
        return [alert for alert in self.fetch("/api/v1/alerts").json()["alerts"] if alert["state"] == state]

    def let_alerts_move(self) -> None:
        """Gives a page that must not come several evaluations in which to do so."""
        time.sleep(3 + 4 * (self.health()["evaluation_seconds"] or 0))

    def rising_storm(self) -> str:
        """The log of a recent storm, up to its height."""
        start = int(time.time()) - 300
        log = self.generate(STORM, "--start", start).splitlines(keepends=True)
        height = next(index for index, line in enumerate(log) if json.loads(line)["time"] > start + MID_STORM)
        return "".join(log[:height])


class Receiver:
    """A webhook that keeps its messages."""

    def __init__(self, case: Case) -> None:
        self.messages = []
        self.url = f"http://127.0.0.1:{case.mock(self.answer)}/hook"

    def answer(self, _path: str, _headers: HTTPMessage, body: bytes) -> Answer:
        self.messages.append(json.loads(body))
        return 200, {}, "ok"

    def notifier(self) -> str:
        return f'[[notifiers]]\nkind = "webhook"\nurl = "{self.url}"\n'

    def pages(self) -> list[tuple[str, str]]:
        return [(message["status"], message["commonLabels"]["alertname"]) for message in self.messages]

    def until(self, count: int) -> None:
        eventually(f"{count} messages arrive", lambda: len(self.messages) >= count)
