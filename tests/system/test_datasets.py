"""Logs and datasets in S3, and datasets in other programs."""

import gzip
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

from support import STORM, Case, comparable, fetch, free_port

# A page of a listing holds 1,000.
OBJECTS = 1100
COUNT_BY_STATUS = {
    "duckdb": """duckdb.sql("SELECT status, count(*) FROM 'dataset/requests/**/*.parquet' GROUP BY 1").fetchall()""",
    "polars": """polars.read_parquet("dataset/requests/**/*.parquet").group_by("status").len().rows()""",
}


class S3Test(Case):
    def setUp(self) -> None:
        super().setUp()
        self.port = free_port()
        identities = [
            {"name": "tool", "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}], "actions": ["Admin"]},
            # The test's own uploads are unsigned.
            {"name": "anonymous", "actions": ["Admin"]},
        ]
        ports = [
            f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        self.server = self.start(
            *["weed", "server", f"-dir={self.folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *ports],
            *["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"],
            *["-s3", f"-s3.port={self.port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"],
            f"-s3.config={self.write('s3.json', json.dumps({'identities': identities}))}",
            *[f"-{part}.localSocket={self.folder / part}.sock" for part in ("filer", "s3")],
            port=self.port,
        )
        self.put("", b"")
        self.put("probe", b"x" * 4096)
        self.env |= {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_REGION": "us-east-1",
        }
        self.log = self.generate(STORM)
        self.expected = self.json("analyze", self.write("storm.log", self.log))

    def put(self, key: str, body: bytes) -> None:
        # The server answers 500 until its volumes are ready.
        path = f"/logs/{key}"
        self.server.wait_until(f"{path} is stored", lambda: fetch(self.port, path, body, method="PUT").status == 200)

    def assert_same_report(self, path: str) -> None:
        report = self.json("analyze", path)
        self.assertEqual(report["summary"], self.expected["summary"])
        self.assertEqual(comparable(report["findings"]), comparable(self.expected["findings"]))

    def test_many_small_objects_and_a_missing_one(self) -> None:
        log = self.log.splitlines(keepends=True)

        def upload(number: int) -> None:
            self.put(f"edge/{number:04}.log.gz", gzip.compress("".join(log[number::OBJECTS]).encode()))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(upload, range(OBJECTS)))
        self.assert_same_report("s3://logs/edge")
        self.assert_same_report("s3://logs/edge/*.gz")

        missing = "s3://logs/edge/absent.log.gz"
        self.assertIn(missing, self.retryscope("analyze", missing, code=2).stderr)
        partial = self.json("analyze", "s3://logs/edge/", missing, code=3)["summary"]
        self.assertEqual(partial["requests"], len(log))
        self.assertTrue(partial["caveats"])
        refused = self.retryscope("analyze", "s3://logs/edge", env={"AWS_SECRET_ACCESS_KEY": "not-this"}, code=2)
        self.assertIn("s3://logs/edge", refused.stderr)
        self.assertNotIn("not-this", refused.stderr)

    def test_a_dataset_counts_a_log_once_and_reports_a_lost_file(self) -> None:
        for _ in range(2):
            self.retryscope("ingest", "storm.log", "--to", "s3://logs/dataset")
            self.assert_same_report("s3://logs/dataset")

        listing = fetch(self.port, "/logs?list-type=2&prefix=dataset/requests/").body.decode()
        lost = re.search(r"<Key>([^<]+\.parquet)</Key>", listing)[1]
        fetch(self.port, f"/logs/{lost}", method="DELETE")
        self.assertIn(lost, self.retryscope("analyze", "s3://logs/dataset", code=2).stderr)


class OtherReadersTest(Case):
    def test_duckdb_and_polars_read_a_dataset_as_it_is(self) -> None:
        for style, start in [("json", 1_800_000_000), ("combined", 1_800_100_000)]:
            log = self.write(f"{style}.log", self.generate(STORM, "--style", style, "--start", start))
            self.retryscope("ingest", log, "--to", "dataset")
        rows = self.json("query", "SELECT status, count(*) AS n FROM requests GROUP BY 1", "json.log", "combined.log")
        for library, expression in COUNT_BY_STATUS.items():
            with self.subTest(library):
                script = f"import json, {library}; print(json.dumps({expression}))"
                counted = json.loads(self.execute(sys.executable, "-c", script).stdout)
                self.assertEqual(dict(counted), {row["status"]: row["n"] for row in rows})
