#!/usr/bin/env python3
"""Feeds the daemon a followed file in real time, and reports whether it keeps up or how soon it alerts."""

import json
import re
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from harness import BINARY, ROOT, SCENARIOS, STYLES, Command, Daemon, arguments, header, memory_mb, row, serve

STAMP = "%d/%b/%Y:%H:%M:%S %z"
ROTATE_BYTES = 256 << 20
GENERATIONS = 4
TYPICAL_RATE = 2000
MARKER_TIMEOUT = 25


def stamp_of(line: bytes) -> float:
    if line.startswith(b"{"):
        return float(json.loads(line)["time"])
    return datetime.strptime(line.partition(b"[")[2].partition(b"]")[0].decode(), STAMP).timestamp()


def append(log: Path, lines: bytes) -> int:
    with log.open("ab", buffering=0) as file:
        file.write(lines)
        return file.tell()


def feed(generator: subprocess.Popen[bytes], log: Path, block_bytes: int, stop: threading.Event) -> None:
    """Copies whole lines in blocks, each once its last stamp is due, and rotates by renaming."""
    assert generator.stdout
    rotations = 0
    while block := generator.stdout.read(block_bytes) + generator.stdout.readline():
        if stop.is_set() or stop.wait(stamp_of(block[block.rfind(b"\n", 0, -1) + 1 :]) - time.time()):
            return
        if append(log, block) >= ROTATE_BYTES:
            rotations += 1
            log.rename(f"{log}.{rotations}")
            Path(f"{log}.{rotations - GENERATIONS}").unlink(missing_ok=True)


@contextmanager
def playing(scenario: Command, log: Path, block_bytes: int) -> Iterator[int]:
    """Plays a scenario from the next second, and yields that second."""
    start, stop = int(time.time()) + 1, threading.Event()
    command = [BINARY, "generate", *map(str, scenario), "--start", str(start)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, pipesize=1 << 20) as generator:
        feeder = threading.Thread(target=feed, args=(generator, log, block_bytes, stop))
        feeder.start()
        try:
            yield start
        finally:
            stop.set()
            feeder.join()
            generator.terminate()


def scaled_scenario(rate: int, seconds: int) -> str:
    """The typical scenario with its rates, capacities and limits scaled together."""
    text = re.sub(
        r"\b(rate|capacity|requests) = (\d+)",
        lambda match: f"{match[1]} = {max(1, int(match[2]) * rate // TYPICAL_RATE)}",
        (SCENARIOS / "typical.toml").read_text(),
    )
    return re.sub(r"(?m)^seconds = \d+", f"seconds = {seconds}", text)


def seconds_until_queryable(daemon: Daemon, log: Path, style: str) -> str:
    began = time.time()
    path = f"/marker/{time.time_ns()}"
    if style == "json":
        line = json.dumps({"time": began, "remote_addr": "192.0.2.1", "method": "GET", "uri": path, "status": 200})
    else:
        stamp = time.strftime(STAMP, time.localtime(began))
        line = f'192.0.2.1 - - [{stamp}] "GET {path} HTTP/1.1" 200 2 "-" "marker"'
    append(log, f"{line}\n".encode())
    query = {"sql": f"SELECT 1 FROM requests WHERE path = '{path}'", "from": int(began) * 1000}
    while time.time() - began < MARKER_TIMEOUT:
        time.sleep(0.1)
        if daemon.api("query", query)["rows"]:
            return f"{time.time() - began:.1f}"
    return f"over {MARKER_TIMEOUT}"


def watch(daemon: Daemon, log: Path, style: str, start: int, seconds: int, every: int) -> None:
    header("Second", "Lines/s", "Lag, s", "MB behind", "Resident MB", "Evaluation, s", "Queryable after, s", "Store MB")
    last_time, last_lines = float(start), 0
    for due in range(every, seconds + 1, every):
        time.sleep(max(0, start + due - time.time()))
        health, now = daemon.api("health"), time.time()
        row(
            f"{now - start:.0f}",
            f"{(health['lines'] - last_lines) / (now - last_time):,.0f}",
            f"{health['lag_seconds'] or 0:.1f}",
            f"{sum(source['bytes_behind'] for source in health['sources']) / 1e6:,.1f}",
            f"{memory_mb(daemon.process.pid, 'VmRSS'):,.0f}",
            f"{health['evaluation_seconds'] or 0:.1f}",
            seconds_until_queryable(daemon, log, style),
            f"{health['stored_bytes'] / 1e6:,.0f}",
        )
        last_time, last_lines = now, health["lines"]
    print(f"\nRead {last_lines:,} lines, with a peak of {memory_mb(daemon.process.pid):,.0f} MB.")


def time_alert(daemon: Daemon, log: Path, style: str) -> None:
    storm = ROOT / "fixtures/storm.toml"
    scenario = tomllib.loads(storm.read_text())
    with playing([storm, "--style", style], log, block_bytes=1) as start:
        began = start + scenario["services"][0]["dips"][0]["during"]["from"]
        while time.time() < start + scenario["seconds"]:
            time.sleep(0.25)
            if any((it["rule"], it["state"]) == ("retry_storm", "firing") for it in daemon.api("alerts")["alerts"]):
                header("Log", "Seconds from the storm's start to the alert", "Peak MB")
                row(style, f"{time.time() - began:.1f}", f"{memory_mb(daemon.process.pid):,.0f}")
                return
    sys.exit("the storm ended without an alert")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rate", type=int, default=200_000, help="first attempts a second; retries come on top")
    parser.add_argument("--clients", type=int, default=100_000, help="the size of the largest group of clients")
    parser.add_argument("--seconds", type=int, default=600, help="how long to run")
    parser.add_argument("--every", type=int, default=30, help="seconds between rows")
    parser.add_argument("--style", choices=STYLES, default="combined", help="the format of the log")
    parser.add_argument("--storm", action="store_true", help="play fixtures/storm.toml instead, and time the alert")
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.data) as folder:
        log, scenario = Path(folder, "access.log"), Path(folder, "scenario.toml")
        log.touch()
        with serve(log, Path(folder)) as daemon:
            if options.storm:
                time_alert(daemon, log, options.style)
                return
            scenario.write_text(scaled_scenario(options.rate, options.seconds + MARKER_TIMEOUT))
            load: Command = [scenario, "--style", options.style, "--clients", options.clients]
            with playing(load, log, block_bytes=options.rate * 4) as start:
                watch(daemon, log, options.style, start, options.seconds, options.every)


if __name__ == "__main__":
    main()
