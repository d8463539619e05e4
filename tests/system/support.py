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
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("RETRYSCOPE", ROOT / "target/debug/retryscope")).resolve()
STORM = ROOT / "fixtures/storm.toml"
# Seconds. An unoptimised build on a busy machine must fit.
PATIENCE = 120
ACCUSATIONS = {
    "hammering",
    "retry_after_ignored",
    "fixed_interval",
    "unbounded_retries",
    "nested_retries",
    "retry_fan_out",
    "permanent_error_retried",
    "unsafe_retry",
}

_ports_given = set()


def free_port():
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(what, check, patience=PATIENCE):
    """Calls `check` until it returns something true, and returns that."""
    deadline = time.monotonic() + patience
    while not (result := check()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.1)
    return result


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        assert self.status == 200, f"{self.status}: {self.body!r}"
        return json.loads(self.body)


def fetch(port, path, body=None, headers=None, method=None):
    headers = dict(headers or {})
    if isinstance(body, dict):
        body, headers["Content-Type"] = json.dumps(body), "application/json"
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


def record(number, client="shop", **fields):
    """One successful request, just now, that `number` tells from all others."""
    request = {"method": "GET", "host": "api.example.com", "uri": f"/items/{number}", "status": 200}
    return {"time": round(time.time(), 3), "client_id": client, **request, **fields}


def lines(records):
    return "".join(json.dumps(entry) + "\n" for entry in records)


def offences(findings):
    """By accused client, the rules that accuse it."""
    found = {}
    for finding in findings:
        if finding["rule"] in ACCUSATIONS:
            found.setdefault(finding["client"], set()).add(finding["rule"])
    return found


def comparable(findings):
    """Findings in a fixed order, without the samples, which name their source."""
    kept = [{key: value for key, value in finding.items() if key != "sample"} for finding in findings]
    return sorted(kept, key=lambda finding: (finding["rule"], finding["client"] or "", finding["summary"]))


class Program(subprocess.Popen):
    """A process in a group of its own, with its output in a file."""

    def __init__(self, command, folder, env):
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".out", delete=False) as output:
            self.output_path = Path(output.name)
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            super().__init__([str(word) for word in command], cwd=folder, env=env, start_new_session=True, **streams)

    def output(self):
        return self.output_path.read_text(errors="replace")

    def wait_until(self, what, check):
        def check_while_alive():
            assert self.poll() is None, f"{self.args[0]} exited with {self.returncode}:\n{self.output()}"
            return check()

        return eventually(what, check_while_alive)

    def cpu_ticks(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return int(fields[11]) + int(fields[12])

    def is_idle(self):
        before = self.cpu_ticks()
        time.sleep(1)
        return self.cpu_ticks() - before < 10

    def stop(self):
        self.terminate()
        return self.wait(PATIENCE)

    def destroy(self):
        if self.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait()


class Case(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="retryscope-")))
        # Nothing else is inherited, so that no real credential, proxy or configuration takes part.
        self.env = {"PATH": os.environ["PATH"] + ":/usr/sbin", "HOME": str(self.folder)}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def append(self, name, text):
        with open(self.folder / name, "a") as file:
            file.write(text)

    def execute(self, *command, code=0, stdin="", env=None):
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

    def retryscope(self, *arguments, **options):
        return self.execute(BINARY, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.retryscope(*arguments, "--output", "json", **options).stdout)

    def generate(self, scenario, *options):
        return self.retryscope("generate", scenario, *options).stdout

    def start(self, *command, port=None, env=None):
        """Starts a program that ends with the test, and waits for it to listen on `port`."""
        program = Program(command, self.folder, self.env | (env or {}))
        self.addCleanup(program.destroy)
        if port:
            program.wait_until(f"{command[0]} listens", lambda: is_listening(port))
        return program

    def mock(self, answer: Callable[[str, http.client.HTTPMessage, bytes], tuple[int, dict, str]]):
        """Serves HTTP until the test ends, and returns the port."""

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, headers, body = answer(self.path, self.headers, sent)
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body.encode())

            do_POST = do_GET

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 512

        server = self.enterContext(Server(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.addCleanup(server.shutdown)
        return server.server_port
