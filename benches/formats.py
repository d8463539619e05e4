#!/usr/bin/env python3
"""Times `analyze` on each format and wrapper, in bytes a second and as a share of the rate for JSON lines."""

import json
import random
import re
import sys
import tempfile
import tomllib
from pathlib import Path

from harness import BINARY, ROOT, arguments, header, measure, median, megabytes, row

BLOCK_LINES = 20_000
BASELINE = "common"
# What varies in a sample line. The capitals stand until a block is repeated, which moves it on in time.
VARIED = {
    r"203\.0\.113\.7": "10.0.{high}.{low}",
    r"billing": "client-{high}-{low}",
    r"/stock/17|/v2/invoices": r"\g<0>/{id}",
    r"5be1c07d|Zk3Qa": "{id:08x}",
    r"10:00:0\d": "@CLOCK@:{second:02}",
    r"1799143200": "@EPOCH@{second:02}",
}


def write_log(definition: Path, lines: int, path: Path) -> None:
    """Repeats the format's first sample from 5,000 clients. One line in twenty fails, and the rest succeed."""
    keys = tomllib.loads(definition.read_text())
    sample = keys["samples"][0]
    *headings, failure = sample["text"].strip().splitlines()
    failure = failure.replace("{", "{{").replace("}", "}}")
    for pattern, replacement in VARIED.items():
        failure = re.sub(pattern, replacement, failure)
    success = re.sub(r"\b(403|429|460|503)\b", "200", failure)
    # A gateway's own sign of a refusal outranks the status.
    for sign in keys.get("signs", []):
        success = re.sub(rf"\b{re.escape(sign['flag'])}\w*", "-", success)
    draw, size = random.Random(1), min(lines, BLOCK_LINES)
    block = bytearray()
    for index in range(size):
        high, low = divmod(draw.randrange(5000), 250)
        line = failure if index % 20 == 0 else success
        block += line.format(high=high, low=low, id=draw.getrandbits(30), second=index * 60 // size).encode() + b"\n"
    with path.open("wb") as file:
        file.write("".join(f"{heading}\n" for heading in headings).encode())
        for turn in range(lines // size):
            clock, epoch = b"%02d:%02d" % divmod(turn, 60), b"%d" % (17991432 + turn)
            file.write(block.replace(b"@CLOCK@", clock).replace(b"@EPOCH@", epoch))


def main() -> None:
    definitions = {path.stem: path for path in sorted(ROOT.glob("formats/*.toml"))}
    parser = arguments(__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000, help=f"up to {BLOCK_LINES:,}, or a multiple of that")
    parser.add_argument("--rounds", type=int, default=1, help="runs of each format; the median is shown")
    parser.add_argument("--only", nargs="+", choices=definitions, metavar="FORMAT", help="names from formats/")
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    header("Format", "MB", "Seconds", "Peak MB", "MB/s", "Over JSON lines")
    rates, incomplete = {}, []
    for name in dict.fromkeys([BASELINE, *(options.only or definitions)]):
        with tempfile.TemporaryDirectory(dir=options.data) as scratch:
            log = Path(scratch, "access.log")
            write_log(definitions[name], options.lines, log)
            command = [BINARY, "analyze", str(log), "--output", "json"]
            run, size = median([measure(command, log, keep_output=True) for _ in range(options.rounds)]), megabytes(log)
        rates[name] = size / run.seconds
        label = "JSON lines" if name == BASELINE else name
        row(label, f"{size:,.0f}", *run.cells(), f"{rates[name]:,.0f}", f"{rates[name] / rates[BASELINE]:.2f}")
        read = json.loads(run.output)["input"]
        if read["used"] != options.lines:
            incomplete.append(f"{name}: used {read['used']:,} of {options.lines:,} lines; skipped {read['skipped']}")
    if incomplete:
        sys.exit("\n".join(incomplete))


if __name__ == "__main__":
    main()
