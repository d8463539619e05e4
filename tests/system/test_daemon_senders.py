"""What log shippers and telemetry SDKs send."""

import gzip
import itertools
import json
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

from daemons import DaemonCase
from support import Json, free_port, lines, record

BY_CLIENT = "SELECT client, count(*) AS n FROM requests GROUP BY 1 ORDER BY 1"
RETRIES = "SELECT client, sum(retries) AS retries FROM client_metrics GROUP BY 1 ORDER BY 1"


def nested(field: int, *parts: bytes) -> bytes:
    """A protobuf field that holds a string or a message."""
    payload, length = b"".join(parts), bytearray()
    size = len(payload)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([field << 3 | 2, *length, size]) + payload


def fixed64(field: int, value: int) -> bytes:
    return bytes([field << 3 | 1]) + struct.pack("<q", value)


def attributes(values: Json) -> list[Json]:
    kinds = {str: "stringValue", int: "intValue"}
    return [{"key": key, "value": {kinds[type(value)]: str(value)}} for key, value in values.items()]


class LogsTest(DaemonCase):
    def test_each_shape_of_batch(self) -> None:
        def three(client: str) -> list[Json]:
            return [record(number, client) for number in range(3)]

        def wrapped(client: str, key: str, **beside: object) -> str:
            return json.dumps([{key: json.dumps(entry), **beside} for entry in three(client)])

        stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime())
        self.serve()
        self.post(f'198.51.100.4 - - [{stamp}] "GET /a HTTP/1.1" 200 12 "-" "curl/8.5.0"\n' * 3)
        self.post(json.dumps(three("array")))
        self.post(wrapped("fluent-bit", "log", date=time.time()))
        self.post(gzip.compress(lines(three("gzip")).encode()), headers={"Content-Encoding": "gzip"})
        for entry in three("object"):
            self.post(entry)
        self.post(lines(three("unterminated")).rstrip())
        self.post(wrapped("vector", "message", source_type="file", file="/var/log/a.log", host="edge-1"))
        self.post("")
        clients = ["198.51.100.4", "array", "fluent-bit", "gzip", "object", "unterminated", "vector"]
        self.until_rows(BY_CLIENT, [{"client": client, "n": 3} for client in clients])
        self.assertEqual(self.health()["skipped"], {})

    def test_a_resent_batch_counts_once_only_if_its_lines_have_request_ids(self) -> None:
        self.serve()
        batch = lines([record(1, "with-id", request_id="7f3a9c1e5b2d4086", status=503), record(1, "without")])
        self.post(batch)
        self.post(batch)
        self.until_rows(BY_CLIENT, [{"client": "with-id", "n": 1}, {"client": "without", "n": 2}])

    def test_bad_lines_are_counted_and_the_rest_is_kept(self) -> None:
        self.serve()
        self.post(lines([record(1)]) + '{"time": \n' + lines([record(2)]))
        health = self.health()
        self.assertEqual((health["used"], sum(health["skipped"].values())), (2, 1))

    def test_senders_that_share_a_commit_each_hear_of_their_own_lines(self) -> None:
        def send(count: int) -> tuple[int, int, int]:
            body = lines(record(number) for number in range(count)) + "not a request\n" * (count % 3)
            answer = self.fetch("/api/v1/logs", body).json()
            return answer["lines"], answer["used"], sum(answer["skipped"].values())

        self.serve()
        with ThreadPoolExecutor(12) as pool:
            answers = list(pool.map(send, range(12)))
        self.assertEqual(answers, [(count + count % 3, count, count % 3) for count in range(12)])
        self.assertEqual(self.health()["used"], sum(range(12)))
        self.assertEqual(self.fetch("/api/v1/logs", json.dumps([record(1), record(2)])).json()["used"], 2)

    def test_a_batch_that_is_too_large_or_cut_short_is_refused_whole(self) -> None:
        self.serve()
        line = lines([record(1)]).encode()
        too_large = gzip.compress(line * ((65 << 20) // len(line)), compresslevel=1)
        self.assertEqual(self.fetch("/api/v1/logs", too_large).status, 413)
        self.assertEqual(self.fetch("/api/v1/logs", gzip.compress(line * 5000)[:-40]).status, 400)
        self.assertEqual(self.health()["lines"], 0)


class TelemetryTest(DaemonCase):
    def test_otlp_metrics_in_json_and_protobuf(self) -> None:
        self.serve()
        now, delta = time.time_ns(), 1
        point = {"startTimeUnixNano": str(now - 10**9), "timeUnixNano": str(now), "asInt": "7"}
        total = {"aggregationTemporality": delta, "isMonotonic": True, "dataPoints": [point]}
        resource = {
            "resource": {"attributes": attributes({"service.name": "in-json"})},
            "scopeMetrics": [{"metrics": [{"name": "api.retries", "sum": total}]}],
        }
        self.assertEqual(self.fetch("/v1/metrics", {"resourceMetrics": [resource]}).json(), {})

        point = nested(1, fixed64(2, now - 10**9), fixed64(3, now), fixed64(6, 9))
        metric = nested(2, nested(1, b"api.retries"), nested(7, point, bytes([2 << 3, delta, 3 << 3, True])))
        service = nested(1, nested(1, b"service.name"), nested(2, nested(1, b"in-protobuf")))
        body = nested(1, nested(1, service), nested(2, metric))
        headers = {"Content-Type": "application/x-protobuf"}
        reply = self.fetch("/v1/metrics", gzip.compress(body), headers | {"Content-Encoding": "gzip"})
        self.assertEqual((reply.status, reply.headers["Content-Type"], reply.body), (200, headers["Content-Type"], b""))
        self.assertEqual(self.fetch("/v1/metrics", body[:-3], headers).status, 400)
        self.until_rows(RETRIES, [{"client": "in-json", "retries": 7}, {"client": "in-protobuf", "retries": 9}])

    def test_otlp_spans(self) -> None:
        def span(resends: int, status: int) -> Json:
            start = time.time_ns() - (5 - resends) * 10**9
            request = {"http.request.method": "GET", "url.full": "https://api.example.com/stock/7"}
            outcome = {"http.response.status_code": status, "http.request.resend_count": resends}
            ids = {"traceId": "5b" * 16, "parentSpanId": "a1" * 8, "spanId": f"{resends + 1:016x}"}
            times = {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + 10**7)}
            return {"name": "GET", "kind": 3, "attributes": attributes(request | outcome), **ids, **times}

        self.serve()
        resource = {"attributes": attributes({"service.name": "cart"})}
        batch = {"resource": resource, "scopeSpans": [{"spans": [span(0, 429), span(1, 200)]}]}
        self.fetch("/v1/traces", {"resourceSpans": [batch]}).json()
        self.until_rows(
            "SELECT client, attempt, status FROM client_events ORDER BY attempt",
            [{"client": "cart", "attempt": 1, "status": 429}, {"client": "cart", "attempt": 2, "status": 200}],
        )

    def test_a_scrape_target_and_statsd(self) -> None:
        # The first value is a baseline, and the fall is a restart.
        values = itertools.chain([100, 104, 110], itertools.repeat(5))
        target = self.mock(lambda *_: (200, {}, f'http_client_retries_total{{service="cart"}} {next(values)}\n'))
        statsd = free_port()
        settings = f'scrape = ["http://127.0.0.1:{target}/metrics"]\nscrape_interval = "500ms"\n'
        self.serve(config=f'[daemon]\n{settings}statsd = "127.0.0.1:{statsd}"')
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.sendto(b"mail.api.retries:2|c\nmail.api.retries:1|c|@0.25", ("127.0.0.1", statsd))
        self.until_rows(RETRIES, [{"client": "cart", "retries": 15}, {"client": "mail", "retries": 6}])
