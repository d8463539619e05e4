"""Alertmanager takes the daemon's alerts, and promtool its metrics."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

from daemons import DaemonCase, Receiver
from gateways import Nginx, hammering, polite, send_orders
from support import Answer, fetch, free_port

QUICK = '[daemon]\nkeep_firing = "1s"\n'
FIRES, RESOLVES = ("firing", "retry_storm"), ("resolved", "retry_storm")


class AlertmanagerTest(DaemonCase):
    def start_alertmanager(self, pager: Receiver) -> int:
        route = {"receiver": "pager", "group_by": ["..."], "group_wait": "1s", "group_interval": "1s"}
        config = {"route": route, "receivers": [{"name": "pager", "webhook_configs": [{"url": pager.url}]}]}
        port = free_port()
        self.start(
            "prometheus-alertmanager",
            f"--config.file={self.write('alertmanager.yml', json.dumps(config))}",
            f"--storage.path={self.folder / 'alertmanager'}",
            f"--web.listen-address=127.0.0.1:{port}",
            "--cluster.listen-address=",
            port=port,
        )
        return port

    def test_a_storm_through_nginx_pages_once_across_a_restart_and_resolves(self) -> None:
        def service(*_: object) -> Answer:
            return (200, {}, "ok") if is_repaired.is_set() else (503, {"Retry-After": 1}, "down")

        pager, direct, is_repaired, is_over = Receiver(self), Receiver(self), threading.Event(), threading.Event()
        alertmanager = self.start_alertmanager(pager)
        nginx = Nginx(self, self.mock(service))
        nginx.start("access.log")
        notifier = f'[[notifiers]]\nkind = "alertmanager"\nurl = "http://127.0.0.1:{alertmanager}"\n'
        self.serve("access.log", config=QUICK + notifier + direct.notifier())

        pool = self.enterContext(ThreadPoolExecutor())
        self.addCleanup(is_over.set)
        clients = {"eager": hammering, "patient": polite}
        traffic = pool.submit(send_orders, nginx.port, clients, seconds=400, rate=4, until=is_over.is_set)
        pager.until(1)
        (alert,) = fetch(alertmanager, "/api/v2/alerts").json()
        self.assertIn("eager", alert["annotations"]["clients"])
        self.assertNotIn("patient", alert["annotations"]["clients"])

        self.assertEqual(self.daemon.stop(), 0)
        self.serve("access.log")
        self.until("it sees the storm again", lambda: self.health()["state"] == "live")
        self.let_alerts_move()
        self.assertEqual([alert["rule"] for alert in self.alerts("firing")], ["retry_storm"])

        is_repaired.set()
        pager.until(2)
        direct.until(2)
        is_over.set()
        traffic.result()
        self.assertEqual(pager.pages(), [FIRES, RESOLVES])
        self.assertEqual(direct.pages(), [FIRES, RESOLVES])
        self.assertEqual(fetch(alertmanager, "/api/v2/alerts").json(), [])


class MetricsTest(DaemonCase):
    def test_promtool_accepts_the_metrics(self) -> None:
        self.serve(config=Receiver(self).notifier())
        self.execute("promtool", "check", "metrics", stdin=self.fetch("/metrics").body.decode())
        self.fetch("/api/v1/logs", self.rising_storm()).json()
        self.until("the storm fires", lambda: self.alerts("firing"))
        self.execute("promtool", "check", "metrics", stdin=self.fetch("/metrics").body.decode())
