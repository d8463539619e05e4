"""The daemon stores every line once, whatever happens to the file, the process or the disk."""

import gzip
import http.client
import random
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from daemons import DaemonCase
from support import STORM, Json, comparable, lines, record

ROUNDS = 30
TOTALS = "SELECT client, count(*) AS lines, count(DISTINCT path) AS different FROM requests GROUP BY 1 ORDER BY 1"


def totals(**counts: int) -> list[Json]:
    return [{"client": name, "lines": count, "different": count} for name, count in sorted(counts.items())]


class Log:
    """A log whose lines name it as their client, with each way to rotate it."""

    def __init__(self, folder: Path, kind: str) -> None:
        self.kind, self.count, self.generation = kind, 0, 0
        self.path = self.followed = folder / kind / "access.log"
        self.path.parent.mkdir()
        self.path.touch()
        if kind == "symlink":
            self.followed = folder / "container.log"
            self.followed.symlink_to(self.path)

    def grow(self, path: Path | None = None) -> None:
        with open(path or self.path, "a") as file:
            file.write(lines(record(self.count + offset, self.kind) for offset in range(20)))
        self.count += 20

    def rotate(self) -> None:
        self.generation += 1
        getattr(self, self.kind)(self.path.with_name(f"access.log.{self.generation}"))
        self.grow()

    def rename(self, old: Path) -> None:
        self.grow()
        self.path.rename(old)
        self.path.touch()
        self.grow(old)

    symlink = rename

    def compress(self, old: Path) -> None:
        self.grow()
        self.path.rename(old)
        old.with_name(old.name + ".gz").write_bytes(gzip.compress(old.read_bytes()))
        old.unlink()

    def copytruncate(self, old: Path) -> None:
        self.grow()
        shutil.copy(self.path, old)
        self.path.write_text("")

    def delete(self, _old: Path) -> None:
        self.path.unlink()


class FollowingTest(DaemonCase):
    def test_thirty_rotations_of_each_kind(self) -> None:
        logs = [Log(self.folder, kind) for kind in ("rename", "symlink", "compress", "copytruncate", "delete")]
        self.serve(*(log.followed for log in logs))
        for step in [Log.grow] + [Log.rotate] * ROUNDS:
            for log in logs:
                step(log)
            self.until_used(sum(log.count for log in logs))
        self.assertEqual(self.daemon.stop(), 0)
        self.assertEqual(self.json("query", TOTALS, "data"), totals(**{log.kind: log.count for log in logs}))

    def test_thirty_kills_lose_and_repeat_nothing(self) -> None:
        chance, is_over = random.Random(9), threading.Event()

        def grow_file() -> int:
            for count in range(60_000):
                if is_over.wait(0.005):
                    return count
                line = lines([record(count, "file")])
                self.append("access.log", line[:40])
                self.append("access.log", line[40:])
            return count + 1

        def send_batches() -> set[str]:
            acknowledged = set()
            for batch in range(9_000):
                if is_over.wait(0.03):
                    break
                try:
                    reply = self.fetch("/api/v1/logs", lines(record(n, f"batch-{batch}") for n in range(10)))
                except (OSError, http.client.HTTPException):
                    continue
                if reply.status == 200:
                    acknowledged.add(f"batch-{batch}")
            return acknowledged

        with ThreadPoolExecutor() as pool:
            written, acknowledged = pool.submit(grow_file), pool.submit(send_batches)
            try:
                for _ in range(ROUNDS):
                    self.serve("access.log", ready=False)
                    time.sleep(chance.uniform(0, 1))
                    self.assertIsNone(self.daemon.poll(), self.daemon.output())
                    self.daemon.destroy()
            finally:
                is_over.set()
        self.serve("access.log")
        self.until_rows("SELECT count(*) AS n FROM requests WHERE client = 'file'", [{"n": written.result()}])
        self.assertEqual(self.daemon.stop(), 0)

        stored = self.json("query", TOTALS, "data")
        batches = {row["client"] for row in stored} - {"file"}
        self.assertTrue(acknowledged.result())
        self.assertEqual(acknowledged.result() - batches, set())
        self.assertEqual(stored, totals(file=written.result(), **dict.fromkeys(batches, 10)))

    def test_a_rotation_while_it_is_stopped(self) -> None:
        log = Log(self.folder, "rename")
        log.grow()
        self.serve(log.path)
        self.until_used(log.count)
        self.assertEqual(self.daemon.stop(), 0)
        log.rotate()
        self.serve(log.path)
        self.until_rows(TOTALS, totals(rename=log.count))

    def test_its_findings_are_those_of_analyze(self) -> None:
        log = "".join(self.storm(seconds_ago=1500))
        report = self.json("analyze", self.write("whole.log", log))
        self.serve("access.log")
        piece = len(log) // 7 + 1
        for start in range(0, len(log), piece):
            self.append("access.log", log[start : start + piece])
            self.until_used(log.count("\n", 0, start + piece))
        expected = comparable(report["findings"])
        self.until("the whole log is judged", lambda: self.summary() == report["summary"])
        self.assertEqual(comparable(self.findings()), expected)
        self.assertEqual(comparable(self.json("analyze", "data")["findings"]), expected)


class StoreTest(DaemonCase):
    def stored_files(self) -> list[Path]:
        return list((self.folder / "data/requests").rglob("*.parquet"))

    def test_spilled_tables_take_few_descriptors_and_do_not_outlive_a_kill(self) -> None:
        temporary = self.folder / "tmp"
        temporary.mkdir()
        log = self.generate(STORM)
        self.serve(self.write("access.log", log), "--memory-limit", "1MB", env={"TMPDIR": str(temporary)})
        self.until("the log is judged", lambda: self.summary().get("requests") == log.count("\n"))

        held = []
        for descriptor in Path(f"/proc/{self.daemon.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                held.append(descriptor.readlink().parent)
        # One for all tables, and one for each reading of the store that is under way.
        self.assertIn(held.count(temporary), range(1, 4))
        self.daemon.destroy()
        self.assertEqual(list(temporary.iterdir()), [])

    def test_other_users_cannot_read_a_new_store(self) -> None:
        self.serve()
        self.assertEqual((self.folder / "data").stat().st_mode & 0o077, 0)

    def test_one_daemon_for_a_folder(self) -> None:
        self.serve()
        refused = self.retryscope("serve", "--listen", "127.0.0.1:0", "--data-dir", "data", code=2)
        self.assertIn("another daemon", refused.stderr)

    def test_a_store_that_cannot_be_written_refuses_and_recovers(self) -> None:
        self.serve("access.log")
        self.post(lines([record(1, "sender")]))
        # Permissions would not stop root.
        commits, aside = self.folder / "data/_commits", self.folder / "aside"
        commits.rename(aside)
        commits.touch()
        self.append("access.log", lines([record(1, "file")]))

        refused = self.fetch("/api/v1/logs", lines([record(2, "sender")]))
        self.assertEqual(refused.status, 503)
        self.assertGreater(int(refused.headers["Retry-After"]), 0)
        self.assertIn(b'"code":"backpressure"', refused.body)
        self.assertEqual((self.fetch("/healthz").status, self.fetch("/readyz").status), (200, 503))
        self.assertIn("cannot write", " ".join(self.health()["problems"]))

        commits.unlink()
        aside.rename(commits)
        self.post(lines([record(2, "sender")]))
        self.until_rows(TOTALS, totals(file=1, sender=2))
        self.until("it is ready again", lambda: self.fetch("/readyz").status == 200)

    def test_a_damaged_file_is_reported_and_survived(self) -> None:
        self.serve()
        self.post(lines(record(number, "lost") for number in range(50)))
        self.assertEqual(self.daemon.stop(), 0)
        (damaged,) = self.stored_files()
        damaged.write_bytes(damaged.read_bytes()[:200])

        self.serve()
        self.post(lines(record(number, "kept") for number in range(50)))
        self.until("the file is named", lambda: damaged.name in " ".join(self.health()["problems"]))
        self.until("the rest is judged", lambda: self.summary().get("requests") == 50)
        self.assertEqual(self.summary()["state"], "cannot_tell")
        self.assertIn(damaged.name, self.retryscope("analyze", "data", code=3).stderr)

    def test_a_damaged_or_missing_commit_is_named_with_a_way_out_and_nothing_is_deleted(self) -> None:
        self.serve()
        self.post(lines(record(number) for number in range(50)))
        self.assertEqual(self.daemon.stop(), 0)
        commit, stored = self.folder / "data/_commits/daemon.json", self.stored_files()
        whole = commit.read_text()

        for damaged in (whole[:40], whole.replace('"rows":50', '"rows":51'), None):
            commit.write_text(damaged) if damaged else commit.unlink()
            refused = self.retryscope("serve", "--listen", "127.0.0.1:0", "--data-dir", "data", code=2)
            self.assertRegex(refused.stderr, r"(?s)_commits/daemon\.json.*Move data aside")
            self.assertEqual(self.stored_files(), stored)
        self.assertEqual(self.json("query", TOTALS, "data/requests")[0]["lines"], 50)

    def test_the_oldest_files_go_when_the_store_is_too_large(self) -> None:
        self.serve(config='[daemon]\nmax_size = "60kB"')
        for batch in range(14):
            self.post(lines(record(batch * 1000 + number, f"batch-{batch}") for number in range(1000)))
        self.until("the store fits", lambda: self.health()["stored_bytes"] <= 60_000)
        self.until("the files are gone", lambda: len(self.stored_files()) < 14)
        self.assertEqual(self.daemon.stop(), 0)
        kept = {row["client"] for row in self.json("query", TOTALS, "data")}
        self.assertIn("batch-13", kept)
        self.assertNotIn("batch-0", kept)

    def test_sigterm_finishes_an_upload_that_has_begun(self) -> None:
        self.serve()
        body = self.generate(STORM).encode()

        def pieces() -> Iterator[bytes]:
            yield body[:-1000]
            self.health()
            self.daemon.terminate()
            time.sleep(0.5)
            yield body[-1000:]

        self.post(pieces())
        self.assertEqual(self.daemon.wait(), 0)
        self.assertEqual(self.json("analyze", "data")["summary"]["requests"], body.count(b"\n"))
