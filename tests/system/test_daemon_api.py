"""Who may use the API, and how much."""

import base64
import socket
from concurrent.futures import ThreadPoolExecutor

from daemons import DaemonCase
from support import STORM, lines, record

READING = ["/metrics"] + [f"/api/v1/{name}" for name in ("alerts", "findings", "timeline", "clients", "health")]
ENDLESS = "SELECT count(*) FROM requests a, requests b, requests c WHERE (a.line + b.line + c.line) % 7 = 1"


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


class AccessTest(DaemonCase):
    def test_reading_and_sending_have_their_own_tokens(self) -> None:
        self.serve(env={"RETRYSCOPE_TOKEN": "reader", "RETRYSCOPE_INGEST_TOKEN": "sender"})
        batch = lines([record(1)])
        for headers in ({}, bearer("reader"), bearer("sende")):
            for path in ("/api/v1/logs", "/v1/metrics", "/v1/traces"):
                self.assertEqual(self.fetch(path, batch, headers).status, 401, path)
        self.post(batch, headers=bearer("sender"))
        self.post(batch, headers={"Authorization": "Basic " + base64.b64encode(b"kong:sender").decode()})

        for path in READING:
            self.assertEqual(self.fetch(path).status, 401, path)
            self.assertEqual(self.fetch(path, headers=bearer("sender")).status, 401, path)
            self.until(f"{path} answers", lambda path=path: self.fetch(path, headers=bearer("reader")).status == 200)
        self.assertEqual(self.fetch("/api/v1/silences", {"duration": "1h"}, bearer("sender")).status, 401)
        self.assertEqual(self.fetch("/healthz").status, 200)

        ask = ["query", "--server", self.url, "SELECT count(*) AS n FROM requests"]
        self.assertIn("RETRYSCOPE_TOKEN", self.retryscope(*ask, code=2).stderr)
        self.assertEqual(self.json(*ask, env={"RETRYSCOPE_TOKEN": "reader"}), [{"n": 2}])

    def test_it_will_not_listen_beyond_loopback_without_a_token(self) -> None:
        # Holding the port means that nothing is opened even if the check is broken.
        with socket.create_server(("127.0.0.1", self.port)):
            refused = self.retryscope("serve", "--listen", f"0.0.0.0:{self.port}", "--data-dir", "data", code=2)
        self.assertIn("RETRYSCOPE_TOKEN", refused.stderr)

    def test_other_sites_are_kept_out(self) -> None:
        self.serve(config='[daemon]\npublic_url = "https://storms.example.com"')
        for headers, status in [
            ({"Host": f"localhost:{self.port}"}, 200),
            ({"Origin": self.url}, 200),
            ({"Host": "storms.example.com", "Origin": "https://storms.example.com"}, 200),
            ({"Host": "other.example.net"}, 403),
            ({"Host": "localhost.example.net"}, 403),
            ({"Origin": "https://other.example.net"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            self.assertEqual(self.fetch("/api/v1/alerts", headers=headers).status, status, headers)
            self.assertEqual(self.fetch("/api/v1/logs", "", headers).status, status, headers)


class QueryTest(DaemonCase):
    def serve_storm(self, settings: str = "") -> None:
        log = self.generate(STORM)
        self.serve(self.write("storm.log", log), config=f"[daemon]\n{settings}")
        self.until_used(log.count("\n"))
        self.until("the log is judged", self.findings)

    def refusal(self, sql: str) -> str:
        reply = self.fetch("/api/v1/query", {"sql": sql})
        self.assertEqual(reply.status, 400, (sql, reply.body[:300]))
        return reply.body.decode()

    def test_a_remote_query_gives_the_rows_of_a_local_one(self) -> None:
        self.serve_storm()
        by_route = "SELECT route, count(*) AS n, max(started_at) AS last FROM requests GROUP BY 1 ORDER BY 1"
        incidents = "SELECT kind, began, seconds FROM incidents ORDER BY began"
        window = ["--since", "2026-03-10 14:01", "--until", "2026-03-10 14:02"]
        for question in (["top_retrying_clients"], [incidents], [by_route], [by_route, *window]):
            remote = self.json("query", *question, "--server", self.url)
            self.assertEqual(remote, self.json("query", *question, "storm.log"))
        mistake = self.retryscope("query", "SELECT cleint FROM requests", "--server", self.url, code=2)
        self.assertIn("`client`", mistake.stderr)

    def test_sql_changes_nothing_and_reaches_no_file(self) -> None:
        self.serve_storm()
        private, copy = self.write("private.csv", "word\nhidden\n"), self.folder / "copy.csv"
        for sql in [
            f"SELECT * FROM '{private}'",
            f"CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{private}'",
            f"COPY (SELECT 1) TO '{copy}'",
            "DROP TABLE requests",
            "SET datafusion.execution.batch_size = 1",
        ]:
            self.assertNotIn("hidden", self.refusal(sql))
        self.assertFalse(copy.exists())

    def test_rows_and_memory_are_limited(self) -> None:
        self.serve_storm('query_rows = 100\nquery_memory = "20MB"')
        answer = self.fetch("/api/v1/query", {"sql": "SELECT path FROM requests"}).json()
        self.assertEqual((len(answer["rows"]), answer["truncated"]), (100, True))
        cut = self.retryscope("query", "SELECT path FROM requests", "--server", self.url)
        self.assertIn("query_rows", cut.stderr)
        hoard = "SELECT median(a.line * 100000 + b.line) FROM requests a, requests b WHERE b.line < 500"
        self.assertRegex(self.refusal(hoard), "(?i)memory")

    def test_an_endless_query_is_stopped_and_lines_are_stored_meanwhile(self) -> None:
        self.serve_storm('query_timeout = "4s"')
        with ThreadPoolExecutor() as pool:
            refusal = pool.submit(self.refusal, ENDLESS)
            for number in range(5):
                self.post(lines([record(number)]))
            self.assertIn("took over", refusal.result())
        self.until("its work has stopped", self.daemon.is_idle)
        self.assertEqual(self.query("SELECT 1 AS one"), [{"one": 1}])
