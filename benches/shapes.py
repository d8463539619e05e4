#!/usr/bin/env python3
"""Times `analyze` on each shape of input, then every command, named report and API call."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

from harness import (
    BINARY,
    ROOT,
    STYLES,
    Command,
    Refused,
    arguments,
    cached,
    generate,
    header,
    measure,
    megabytes,
    memory_mb,
    output_of,
    row,
    serve,
    warm,
)

SECTIONS = ("inputs", "commands", "reports", "api")
BY_ROUTE = "SELECT route, count(*) FROM requests WHERE is_retry GROUP BY 1"
WORST_CLIENT = "SELECT client FROM clients ORDER BY retries DESC LIMIT 1"
MIDDLE = "SELECT to_timestamp_seconds((min(to_unixtime(at)) + max(to_unixtime(at))) / 2) FROM timeline"


def first_value(sql: str, log: Path) -> str:
    rows = json.loads(subprocess.check_output([BINARY, "query", sql, log, "--output", "json"]))
    return str(next(iter(rows[0].values())))


def split(log: Path, pieces: int) -> Path:
    def make(folder: Path) -> None:
        folder.mkdir()
        subprocess.run(["split", "-d", "-a4", "-n", f"l/{pieces}", log, folder / "access.log."], check=True)

    return cached(log.with_suffix(f".{pieces}-files"), make)


def time_inputs(log: Path, data: Path, lines: int, style: str, scratch: Path) -> None:
    shapes: dict[str, Callable[[], Path]] = {
        "typical": lambda: log,
        "100 clients in the largest group": lambda: generate(data, lines, style, clients=100),
        "2 million clients": lambda: generate(data, lines, style, clients=2_000_000),
        "one client sends 90%": lambda: generate(data, lines, style, "dominant-client"),
        "90% refusals": lambda: generate(data, lines, style, "refusals"),
        "long URLs, a tenth of the lines": lambda: generate(data, lines // 10, style, "long-urls"),
        "gzip": lambda: output_of(["gzip", "-c", log], log.with_suffix(".log.gz")),
        "zstd": lambda: output_of(["zstd", "-c", log], log.with_suffix(".log.zst")),
        "5,000 files": lambda: split(log, min(5000, lines)),
        "reversed": lambda: output_of(["tac", log], log.with_suffix(".reversed.log")),
    }
    header("`analyze` on", "Input MB", "Seconds", "Peak MB")
    for name, make in shapes.items():
        path = make()
        row(name, f"{megabytes(path):,.0f}", *measure([BINARY, "analyze", path], path).cells())
    with subprocess.Popen(["cat", log], stdout=subprocess.PIPE) as pipe:
        assert pipe.stdout
        row(
            "stdin, a pipe",
            f"{megabytes(log):,.0f}",
            *measure([BINARY, "analyze", "-"], log, pipe.stdout.fileno()).cells(),
        )
    dataset = scratch / "shape-dataset"
    measure([BINARY, "ingest", log, "--to", dataset], log)
    row("dataset", f"{megabytes(dataset):,.0f}", *measure([BINARY, "analyze", dataset], dataset).cells())


def time_commands(log: Path, scratch: Path) -> None:
    client, middle = first_value(WORST_CLIENT, log), first_value(MIDDLE, log)
    # A log of a single second has no middle, and is compared with itself.
    before: Command = ["--at", middle] if int(first_value("SELECT count(*) FROM timeline", log)) > 2 else [log]
    refusals = "SELECT started_at, client, path, status FROM requests WHERE status = 429"
    commands: dict[str, Command] = {
        **{f"analyze -o {form}": ["analyze", "-o", form] for form in ("text", "json", "markdown", "html")},
        "analyze --since MIDDLE": ["analyze", "--since", middle],
        "analyze --where SQL": ["analyze", "--where", "method = 'GET'"],
        "query RETRIES_BY_ROUTE": ["query", BY_ROUTE],
        **{
            f"query EVERY_429 -o {form}": ["query", refusals, "-o", form]
            for form in ("table", "json", "csv", "parquet")
        },
        **{f"explain -o {form}": ["explain", client, "-o", form] for form in ("text", "json", "markdown")},
        **{
            f"throttle --for {gateway}": ["throttle", "--client", client, "--for", gateway]
            for gateway in ("nginx", "haproxy", "envoy")
        },
        **{f"compare -o {form}": ["compare", "-o", form, *before] for form in ("text", "json", "markdown")},
        **{f"inspect -o {form}": ["inspect", "-o", form] for form in ("text", "json")},
        "ingest": ["ingest", "--to", scratch / "dataset"],
        "ingest, again": ["ingest", "--to", scratch / "dataset"],
        "serve --replay": ["serve", "--replay"],
    }
    header("Command", "Seconds", "Peak MB")
    for name, command in commands.items():
        row(f"`{name}`", *measure([BINARY, *command, log], log).cells())


def time_reports(log: Path) -> None:
    statements = {"loading": ""} | {
        f"`{file.stem}`": f"{file.stem};\n" for file in sorted(ROOT.glob("queries/reports/*.sql"))
    }
    header("In `shell`", "Seconds", "Peak MB so far")
    warm(log)
    began = time.perf_counter()
    command = [BINARY, "shell", str(log), "--output", "csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:
        assert shell.stdin and shell.stdout
        for name, statement in statements.items():
            print(f"{statement}SELECT 'end of answer' AS marker;", file=shell.stdin, flush=True)
            if "end of answer\n" not in shell.stdout:
                raise SystemExit(f"the shell ended during {name}")
            row(name, f"{time.perf_counter() - began:.2f}", f"{memory_mb(shell.pid):,.0f}")
            began = time.perf_counter()
    if shell.returncode:
        raise SystemExit("a report failed")


def time_api(log: Path, scratch: Path) -> None:
    client = urlencode({"name": first_value(WORST_CLIENT, log)})
    with log.open("rb") as file:
        batch = b"".join(file.readlines(100_000))
    header("On a daemon", "Seconds", "Peak MB so far")
    warm(log)
    began = time.perf_counter()
    with serve(log, scratch) as daemon:

        def report(name: str, began: float) -> None:
            row(name, f"{time.perf_counter() - began:.3f}", f"{memory_mb(daemon.process.pid):,.0f}")

        def call(name: str, path: str, body: object = None, method: str | None = None) -> bytes:
            began = time.perf_counter()
            try:
                answer = daemon.call(path, body, method)
            except Refused as refusal:
                answer, name = b"", f"{name}, refused: {refusal}"
            report(name, began)
            return answer

        daemon.wait_for("finished", 3600)
        report("storing and judging the log", began)
        end = int(datetime.fromisoformat(daemon.api("health")["last_at"]).timestamp() * 1000)
        recent = {"from": end - 300_000, "to": end}
        call("`report` (Overview)", "/api/v1/report")
        call("`report`, again", "/api/v1/report")
        call("`report`, five minutes (a selected range)", f"/api/v1/report?{urlencode(recent)}")
        call("`client` (Client)", f"/api/v1/client?{client}")
        for name, view in {"alerts": "Alerts", "schema": "SQL", "health": "Data health"}.items():
            call(f"`{name}` ({view})", f"/api/v1/{name}")
        for name in ("findings", "timeline", "clients"):
            call(f"`{name}`", f"/api/v1/{name}")
        for form in ("json", "csv", "arrow"):
            call(f"`query`, a named report as {form}", "/api/v1/query", {"sql": "top_retrying_clients", "format": form})
        call("`query` on `requests`", "/api/v1/query", {"sql": BY_ROUTE})
        call("`query` on `requests`, five minutes", "/api/v1/query", {"sql": BY_ROUTE, **recent})
        silence = json.loads(call("`silences`, adding", "/api/v1/silences", {"duration": "1h"}))
        call("`silences`, lifting", f"/api/v1/silences/{silence['id']}", method="DELETE")
        for path in ("/", "/metrics", "/healthz", "/readyz"):
            call(f"`{path}`", path)
        call("`logs`, 100 KB", "/api/v1/logs", batch)
        call("`/v1/metrics`, an empty export", "/v1/metrics", {"resourceMetrics": []})
        call("`/v1/traces`, an empty export", "/v1/traces", {"resourceSpans": []})


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--lines", type=int, default=10_000_000, help="the size of each log")
    parser.add_argument("--style", choices=STYLES, default="combined", help="the format of the logs")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="the tables to print")
    options = parser.parse_args()
    log = generate(options.data, options.lines, options.style)
    with tempfile.TemporaryDirectory(dir=options.data) as scratch:
        if "inputs" in options.only:
            time_inputs(log, options.data, options.lines, options.style, Path(scratch))
        if "commands" in options.only:
            time_commands(log, Path(scratch))
        if "reports" in options.only:
            time_reports(log)
        if "api" in options.only:
            time_api(log, Path(scratch))


if __name__ == "__main__":
    main()
