"""Real nginx and HAProxy, logging as `inspect` advises, and clients to send through them."""

import itertools
import random
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPMessage

from support import Answer, Case, fetch, free_port

# From the failures so far and the wait that was asked for, the pause before a retry, or None to give up.
Policy = Callable[[int, int], float | None]

COMBINED_LINE = '198.51.100.4 - - [05/Jan/2027:10:00:00 +0000] "GET /a HTTP/1.1" 200 12 "-" "curl/8.5.0"\n'
HAPROXY_LINE = (
    "198.51.100.4:40112 [05/Jan/2027:10:00:00.120] edge api/one 0/0/1/7/8 200 96 - - ---- 1/1/0/0/0 0/0 "
    '"GET /a HTTP/1.1"\n'
)


def advised_lines(case: Case, default_line: str) -> str:
    (advice,) = case.json("inspect", case.write("default-format.log", default_line))["advice"]
    return advice["config"]


class Nginx:
    name = "nginx"

    def __init__(self, case: Case, upstream: int) -> None:
        self.case, self.upstream, self.port = case, upstream, free_port()
        self.logging = advised_lines(case, COMBINED_LINE)

    def start(self, log: str, snippet: str = "") -> None:
        outer, inner = re.split(r"(?m)^# In the location block$", snippet) if snippet else ("", "")
        folder = self.case.folder
        temporary = [f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")]
        config = f"""
            daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
            events {{}}
            http {{
                {" ".join(temporary)}
                {self.logging.replace("/var/log/nginx/retryscope.log", str(folder / log))}
                {outer}
                server {{
                    listen 127.0.0.1:{self.port};
                    location / {{
                        {inner}
                        proxy_pass http://127.0.0.1:{self.upstream};
                    }}
                }}
            }}
        """
        command = ["nginx", "-e", "stderr", "-c", self.case.write("nginx.conf", config)]
        self.case.execute(*command, "-t")
        self.program = self.case.start(*command, port=self.port)

    def stop(self) -> None:
        self.program.stop()


class Haproxy:
    name = "haproxy"

    def __init__(self, case: Case, upstream: int) -> None:
        self.case, self.upstream, self.port = case, upstream, free_port()
        self.logging = advised_lines(case, HAPROXY_LINE)

    def start(self, log: str, snippet: str = "") -> None:
        outer, inner = re.split(r"(?m)^# In the frontend$", snippet) if snippet else ("", "")
        config = f"""
            global
                log stdout len 4096 format raw local0
                nbthread 1
                maxconn 400
            defaults
                mode http
                log global
                option dontlognull
                timeout connect 30s
                timeout client 30s
                timeout server 30s
            backend api
                server one 127.0.0.1:{self.upstream}
            {outer}
            frontend edge
                bind 127.0.0.1:{self.port}
                {self.logging}
                {inner}
                default_backend api"""
        command = ["haproxy", "-db", "-f", self.case.write("haproxy.cfg", config + "\n")]
        self.case.execute(*command, "-c")
        self.log, self.program = log, self.case.start(*command, port=self.port)

    def stop(self) -> None:
        self.program.stop()
        # Its own notices go to the same stream.
        self.case.write(self.log, re.sub(r"(?m)^\[[A-Z]+\].*\n", "", self.program.output()))


def busy_service() -> Callable[[str, HTTPMessage, bytes], Answer]:
    """Refuses one order in five with 429, for a second from when it first sees it."""
    first_seen = {}

    def answer(path: str, _headers: HTTPMessage, _body: bytes) -> Answer:
        age = time.monotonic() - first_seen.setdefault(path, time.monotonic())
        if path.startswith("/orders/") and int(path.split("/")[-1]) % 5 == 0 and age < 1:
            return 429, {"Retry-After": 1}, "busy"
        return 200, {}, "ok"

    return answer


def hammering(failures: int, _asked: int) -> float | None:
    return 0.05 if failures < 8 else None


def polite(failures: int, asked: int) -> float | None:
    return asked + random.uniform(0.1, 1.5) if failures < 2 else None


_order_numbers = itertools.count(1000)


def send_orders(
    port: int, policies: dict[str, Policy], seconds: int, rate: int = 8, until: Callable[[], bool] = lambda: False
) -> None:
    """Each client starts `rate` orders a second, and retries them by its policy."""

    def order(client: str, number: int) -> None:
        headers = {"X-Client-Id": client, "X-Org-Id": client, "User-Agent": "orders/1.0"}
        for failures in itertools.count(1):
            reply = fetch(port, f"/orders/{number}", headers=headers)
            pause = None if reply.status == 200 else policies[client](failures, int(reply.headers["Retry-After"]))
            if pause is None:
                return
            time.sleep(pause)

    with ThreadPoolExecutor(128) as pool:
        orders = []
        for _ in range(seconds * rate):
            if until():
                break
            number = next(_order_numbers)
            orders += [pool.submit(order, client, number + 10**6 * index) for index, client in enumerate(policies)]
            time.sleep(1 / rate)
        for finished in orders:
            finished.result()
