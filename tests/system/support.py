"""Runs the real binary and other programs in a scratch folder, on loopback only."""

import http.client
import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
import unittest
from collections.abc import Callable, Iterable
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("RETRYSCOPE", ROOT / "target/debug/retryscope")).resolve()
STORM = ROOT / "fixtures/storm.toml"
# Seconds. An unoptimised build on a busy machine must fit.
PATIENCE = 120
RULE_FILES = sorted((ROOT / "queries/rules").glob("*.sql"))
ACCUSATIONS = {path.stem for path in RULE_FILES if "-- kind: accusation" in path.read_text()}

T = TypeVar("T")
Json = dict[str, Any]
Body = str | bytes
# A mock server's status, headers and body.
Answer = tuple[int, dict[str, Any], str]

_ports_given: set[int] = set()


def free_port() -> int:
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(what: str, check: Callable[[], T], patience: float = PATIENCE) -> T:
    """Calls `check` until it returns something true, and returns that."""
    deadline = time.monotonic() + patience
    while not (result := check()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.1)
    return result


class Reply(NamedTuple):
    status: int
    headers: HTTPMessage
    body: bytes

    def json(self) -> Any:
        assert self.status == 200, f"{self.status}: {self.body!r}"
        return json.loads(self.body)


def fetch(
    port: int, path: str, body: Body | None = None, headers: dict[str, str] | None = None, method: str | None = None
) -> Reply:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


def offences(findings: list[Json]) -> dict[str, set[str]]:
    """By accused client, the rules that accuse it."""
    found = {}
    for finding in findings:
        if finding["rule"] in ACCUSATIONS:
            found.setdefault(finding["client"], set()).add(finding["rule"])
    return found


def comparable(findings: list[Json]) -> list[Json]:
    """Findings in a fixed order, without the samples, which name their source."""
    kept = [{key: value for key, value in finding.items() if key != "sample"} for finding in findings]
    return sorted(kept, key=lambda finding: (finding["rule"], finding["client"] or "", finding["summary"]))


class Program(subprocess.Popen):
    """A process in a group of its own, with its output in a file."""

    def __init__(self, command: Iterable[object], folder: Path, env: dict[str, str]) -> None:
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".out", delete=False) as output:
            self.output_path = Path(output.name)
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            super().__init__([str(word) for word in command], cwd=folder, env=env, start_new_session=True, **streams)

    def output(self) -> str:
        return self.output_path.read_text(errors="replace")

    def wait_until(self, what: str, check: Callable[[], T]) -> T:
        def check_while_alive() -> T:
            assert self.poll() is None, f"{self.args[0]} exited with {self.returncode}:\n{self.output()}"
            return check()

        return eventually(what, check_while_alive)

    def cpu_ticks(self) -> int:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return int(fields[11]) + int(fields[12])

    def stop(self) -> int:
        self.terminate()
        return self.wait(PATIENCE)

    def destroy(self) -> None:
        if self.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait()


class Case(unittest.TestCase):
    maxDiff = None

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="retryscope-")))
        # Nothing else is inherited, so that no real credential, proxy or configuration takes part.
        self.env = {"PATH": os.environ["PATH"] + ":/usr/sbin", "HOME": str(self.folder)}

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def execute(
        self, *command: object, code: int = 0, stdin: str = "", env: dict[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [str(word) for word in command],
            cwd=self.folder,
            env=self.env | (env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=5 * PATIENCE,
            check=False,
        )
        self.assertEqual(done.returncode, code, f"{command}\n{done.stdout[-2000:]}\n{done.stderr}")
        return done

    def retryscope(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.execute(BINARY, *arguments, **options)

    def json(self, *arguments: object, **options: Any) -> Any:
        return json.loads(self.retryscope(*arguments, "--output", "json", **options).stdout)

    def generate(self, scenario: Path, *options: object) -> str:
        return self.retryscope("generate", scenario, *options).stdout

    def start(self, *command: object, port: int | None = None) -> Program:
        """Starts a program that ends with the test, and waits for it to listen on `port`."""
        program = Program(command, self.folder, self.env)
        self.addCleanup(program.destroy)
        if port:
            program.wait_until(f"{command[0]} listens", lambda: is_listening(port))
        return program

    def mock(self, answer: Callable[[str, HTTPMessage, bytes], Answer]) -> int:
        """Serves HTTP until the test ends, and returns the port."""

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, headers, body = answer(self.path, self.headers, sent)
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body.encode())

            do_POST = do_GET

            def log_message(self, *_: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 512

        server = self.enterContext(Server(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.addCleanup(server.shutdown)
        return server.server_port
