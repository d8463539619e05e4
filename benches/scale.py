#!/usr/bin/env python3
"""Times a log and one ten times its size under a memory limit, then a dataset against its raw JSON log."""

import tempfile
from pathlib import Path

from harness import BINARY, arguments, generate, header, measure, megabytes, row


def time_growth(data: Path, lines: int, limit: str) -> None:
    header(f"Combined lines, `--memory-limit {limit}`", "Input MB", "Seconds", "Peak MB", "Time over the first")
    runs = []
    for count in (lines, 10 * lines):
        log = generate(data, count, "combined")
        runs.append(measure([BINARY, "analyze", log, "--memory-limit", limit], log))
        row(f"{count:,}", f"{megabytes(log):,.0f}", *runs[-1].cells(), f"{runs[-1].seconds / runs[0].seconds:.1f}")


def time_dataset(data: Path, lines: int) -> None:
    log = generate(data, lines, "json")
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        dataset = Path(scratch, "dataset")
        header(f"{lines:,} JSON lines", "Input MB", "Seconds", "Peak MB")
        row("`ingest`", f"{megabytes(log):,.1f}", *measure([BINARY, "ingest", log, "--to", dataset], log).cells())
        raw, stored = (measure([BINARY, "analyze", path], path) for path in (log, dataset))
        row("`analyze` on the log", f"{megabytes(log):,.1f}", *raw.cells())
        row("`analyze` on the dataset", f"{megabytes(dataset):,.1f}", *stored.cells())
        share, gain = megabytes(dataset) / megabytes(log), raw.seconds / stored.seconds
        print(f"\nThe dataset is {share:.1%} of the log's size, and `analyze` is {gain:.1f} times as fast on it.")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--lines", type=int, default=10_000_000, help="the smaller log; by default the larger is 13 GB")
    parser.add_argument("--memory-limit", default="1GB", help="passed to `analyze`")
    parser.add_argument("--only", choices=["growth", "dataset"], help="one of the tables")
    options = parser.parse_args()
    if options.only != "dataset":
        time_growth(options.data, options.lines, options.memory_limit)
    if options.only != "growth":
        time_dataset(options.data, options.lines)


if __name__ == "__main__":
    main()
