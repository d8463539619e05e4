#!/usr/bin/env python3
"""Times the whole of `analyze` beside DuckDB, ClickHouse and Polars doing only the core of the job.

The core: a retry repeats a client, method and URL within 60 s of a 429 or 503; roll up by client and by 10 s.
Each peer orders only the requests whose key was ever refused. Needs `pip install duckdb chdb polars`.
"""

import argparse
import importlib
import sys
from pathlib import Path

from harness import BINARY, STYLES, Command, Run, arguments, generate, header, measure, median, row

# The combined format split at spaces, which is faster in each peer than a regular expression.
COMBINED = ["ip", "ident", "login", "stamp", "zone", "request", "status", "size", "referer", "agent"]
STAMP = "[%d/%b/%Y:%H:%M:%S"

ROLLUPS = """
SELECT 'client' AS kind, count(*) AS groups, sum(retries) AS retries
FROM (SELECT sum(requests) AS requests, sum(retries) AS retries FROM counted GROUP BY client)
UNION ALL
SELECT 'step', count(*), sum(retries)
FROM (SELECT sum(requests) AS requests, sum(retries) AS retries FROM counted GROUP BY floor(t / 10))
"""
COUNTED = """
SELECT client, t, 1 AS requests, 0 AS retries FROM log
UNION ALL
SELECT client, t, 0, 1 FROM (
    SELECT client, t, lag(t) OVER earlier AS last_t, lag(status) OVER earlier AS last_status
    FROM log WHERE call_key IN (SELECT call_key FROM log WHERE status IN (429, 503))
    WINDOW earlier AS (PARTITION BY call_key ORDER BY t, status DESC)
) WHERE last_status IN (429, 503) AND t - last_t <= 60
"""


def with_duckdb(path: str, style: str) -> int:
    import duckdb

    if style == "json":
        columns = "time: 'DOUBLE', client_id: 'VARCHAR', method: 'VARCHAR', uri: 'VARCHAR', status: 'SMALLINT'"
        parse = f"""SELECT client_id AS client, hash(client_id, method, uri) AS call_key, time AS t, status
            FROM read_ndjson($path, columns = {{{columns}}})"""
    else:
        columns = ", ".join(f"{name}: '{'SMALLINT' if name == 'status' else 'VARCHAR'}'" for name in COMBINED)
        parse = f"""SELECT ip AS client, hash(ip, request) AS call_key, epoch(strptime(stamp, '{STAMP}')) AS t, status
            FROM read_csv($path, delim = ' ', quote = '"', auto_detect = false, columns = {{{columns}}})"""
    database = duckdb.connect(config={"preserve_insertion_order": False})
    database.execute(f"CREATE TABLE log AS {parse}", {"path": path})
    database.execute(f"CREATE TABLE counted AS {COUNTED}")
    return int(database.execute(ROLLUPS).fetchall()[0][2])


def with_clickhouse(path: str, style: str) -> int:
    if style == "json":
        columns = "time Float64, client_id String, method String, uri String, status UInt16"
        parse = f"""SELECT client_id AS client, cityHash64(client_id, method, uri) AS call_key, time AS t, status
            FROM file({{path:String}}, JSONEachRow, '{columns}')"""
    else:
        columns = ", ".join(f"{name} {'UInt16' if name == 'status' else 'String'}" for name in COMBINED)
        parse = f"""SELECT ip AS client, cityHash64(ip, request) AS call_key,
                toFloat64(parseDateTime(stamp, '{STAMP.replace("%M", "%i")}', 'UTC')) AS t, status
            FROM file({{path:String}}, CSV, '{columns}')
            SETTINGS format_csv_delimiter = ' ', input_format_csv_allow_whitespace_or_tab_as_delimiter = 1"""
    database = importlib.import_module("chdb.session").Session()
    database.query(f"CREATE TEMPORARY TABLE log AS {parse}", params={"path": path})
    database.query(f"CREATE TEMPORARY TABLE counted AS {COUNTED}")
    return int(str(database.query(ROLLUPS, "CSV")).split()[0].split(",")[2])


def with_polars(path: str, style: str) -> int:
    import polars as pl

    if style == "json":
        types = {"time": pl.Float64, "client_id": pl.String, "method": pl.String, "uri": pl.String, "status": pl.Int16}
        key = pl.struct("client_id", "method", "uri").hash()
        parse = pl.scan_ndjson(path, schema=types).select("status", client="client_id", key=key, t="time")
    else:
        types = {name: pl.Int16 if name == "status" else pl.String for name in COMBINED}
        key, stamp = pl.struct("ip", "request").hash(), pl.col("stamp").str.to_datetime(STAMP).dt.epoch("s")
        lines = pl.scan_csv(path, separator=" ", has_header=False, schema=types)
        parse = lines.select("status", client="ip", key=key, t=stamp)
    log = parse.collect(engine="streaming").lazy()
    refused = pl.col("status").is_in([429, 503])
    retries = (
        log.join(log.filter(refused), on="key", how="semi")
        .sort("key", "t", "status", descending=[False, False, True])
        .filter(pl.col("key") == pl.col("key").shift(), refused.shift(), pl.col("t").diff() <= 60)
    )
    groups = [pl.col("client"), pl.col("t") // 10]
    rollups = [table.group_by(group).len() for table in (retries, log) for group in groups]
    return int(pl.collect_all(rollups, engine="streaming")[0]["len"].sum())


PEERS = {"DuckDB": with_duckdb, "ClickHouse": with_clickhouse, "Polars": with_polars}


def compare(log: Path, style: str, rounds: int) -> None:
    commands: dict[str, Command] = {name: [sys.executable, __file__, "--peer", name, log, style] for name in PEERS}
    commands["retryscope"] = [BINARY, "analyze", log]
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    # Taking turns spreads any drift of the machine over all four.
    for _ in range(rounds):
        for name, command in commands.items():
            runs[name].append(measure(command, log, keep_output=True))
    if len({run.output.split()[-1] for name in PEERS for run in runs[name]}) != 1:
        sys.exit(f"the peers disagree on the number of retries: {[runs[name][0].output for name in PEERS]}")
    for name, timed in runs.items():
        row(
            f"{style}: {name}",
            *median(timed).cells(),
            f"{median(timed).seconds / median(runs['retryscope']).seconds:.1f}",
        )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--lines", type=int, default=10_000_000, help="the size of each log")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each program; the median is shown")
    parser.add_argument("--peer", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        name, path, style = options.peer
        print(PEERS[name](path, style))
        return
    header(f"{options.lines:,} lines", "Seconds", "Peak MB", "Time over retryscope's")
    for style in STYLES:
        compare(generate(options.data, options.lines, style), style, options.rounds)


if __name__ == "__main__":
    main()
