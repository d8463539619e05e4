"""What the benchmarks share: the binary, generated logs, timing, tables and a daemon on loopback."""

import argparse
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SCENARIOS = ROOT / "benches/scenarios"
BINARY = os.environ.get("RETRYSCOPE", str(ROOT / "target/release/retryscope"))
STYLES = ("combined", "json")

Command = Sequence[str | Path | int]


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--data", type=Path, default=ROOT / "target/bench", help="where inputs are kept between runs")
    return parser


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    row("---", *["---:"] * (len(names) - 1))


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    """Makes a file or folder once. An interrupted run leaves nothing that a later one would take as whole."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            make(draft)
            # Writing back must not compete with the run that is timed next.
            os.sync()
            draft.rename(path)
    return path


def output_of(command: Command, path: Path) -> Path:
    def make(draft: Path) -> None:
        with draft.open("wb") as file:
            done = subprocess.run(list(map(str, command)), stdout=file, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"cannot make {path}: {done.stderr}")

    return cached(path, make)


def generate(data: Path, lines: int, style: str, scenario: str = "typical", clients: int | None = None) -> Path:
    command: Command = [BINARY, "generate", SCENARIOS / f"{scenario}.toml", "--style", style, "--lines", lines]
    if clients is None:
        return output_of(command, data / f"{scenario}-{style}-{lines}.log")
    return output_of([*command, "--clients", clients], data / f"{scenario}-{style}-{lines}-{clients}-clients.log")


def files(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]


def megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in files(path)) / 1e6


def warm(path: Path) -> None:
    """Reads the input into the page cache, which some machines empty when it is idle."""
    buffer = bytearray(1 << 20)
    for file in files(path):
        with file.open("rb", buffering=0) as opened:
            while opened.readinto(buffer):
                pass


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float
    output: bytes

    def cells(self) -> tuple[str, str]:
        return f"{self.seconds:.2f}", f"{self.peak_mb:,.0f}"


def measure(command: Command, source: Path, stdin: int | None = subprocess.DEVNULL, keep_output: bool = False) -> Run:
    """Times a command that reads `source`. Linux gives a child its parent's peak as a floor, so callers stay small."""
    warm(source)
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        stdout = output if keep_output else subprocess.DEVNULL
        process = subprocess.Popen(list(map(str, command)), stdin=stdin, stdout=stdout, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{process.args!r} exited {process.returncode}: {errors.read().decode()}")
        return Run(seconds, usage.ru_maxrss * 1024 / 1e6, output.read())


def median(runs: Sequence[Run]) -> Run:
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def memory_mb(pid: int, field: str = "VmHWM") -> float:
    """A running process's peak memory, or its resident memory for `VmRSS`."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


class Refused(Exception):
    """The daemon answered with an error status."""


@dataclass(frozen=True)
class Daemon:
    process: subprocess.Popen[bytes]
    port: int

    def call(self, path: str, body: object = None, method: str | None = None) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        try:
            sent = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request(method or ("POST" if sent else "GET"), path, sent, {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = response.read()
        finally:
            connection.close()
        if response.status >= 400:
            raise Refused(f"{response.status} {answer.decode()}")
        return answer

    def api(self, name: str, body: object = None) -> Any:  # noqa: ANN401
        return json.loads(self.call(f"/api/v1/{name}", body))

    def wait_for(self, state: str, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self.process.poll() is None:
            try:
                if state in ("any", self.api("health")["state"]):
                    return
            except ConnectionRefusedError:
                pass
            time.sleep(0.1)
        sys.exit(f"the daemon did not reach the state `{state}`")


@contextmanager
def serve(log: Path, scratch: Path) -> Iterator[Daemon]:
    """A daemon with default settings: the empty configuration keeps it from paging anyone."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = scratch / "retryscope.toml"
    config.touch()
    command = [BINARY, "serve", log, "--listen", f"127.0.0.1:{port}", "--data-dir", scratch / "store"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RETRYSCOPE_")}
    with subprocess.Popen([*map(str, command), "--config", config], env=environment, stdout=sys.stderr) as process:
        try:
            daemon = Daemon(process, port)
            daemon.wait_for("any", 30)
            yield daemon
        finally:
            process.terminate()
