"""One storm is one page, and nothing else is."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from daemons import DaemonCase, Receiver
from gateways import Nginx, hammering, polite, send_orders
from support import STORM, Answer, eventually, fetch, free_port, lines, record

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


class AlertsTest(DaemonCase):
    def setUp(self) -> None:
        super().setUp()
        self.pager = Receiver(self)

    def test_a_webhook_and_slack_hear_of_a_storm_though_they_refuse_at_first(self) -> None:
        webhook, slack = Receiver(self, refusals=[503]), Receiver(self, refusals=[429])
        config = QUICK + webhook.notifier() + 'token_env = "HOOK_TOKEN"\n' + slack.notifier("slack")
        self.serve(config=config, env={"HOOK_TOKEN": "open-sesame"})
        rise, fall = (part.replace('"billing-worker"', '"<!channel>"') for part in self.storm())
        for count, part in [(1, rise), (2, fall)]:
            self.post(part)
            webhook.until(count)
            slack.until(count)

        self.assertEqual(webhook.pages(), [FIRES, RESOLVES])
        self.assertEqual(webhook.authorization, "Bearer open-sesame")
        (alert,) = webhook.messages[0]["alerts"]
        self.assertIn("Retry storm", alert["annotations"]["summary"])
        self.assertIn("inventory-sync", alert["annotations"]["clients"])
        self.assertTrue(alert["annotations"]["action"])
        self.assertTrue(alert["generatorURL"].startswith(self.url))
        self.assertIn("&lt;!channel&gt;", json.dumps(slack.messages[0]))
        self.assertNotIn("<!channel>", json.dumps(slack.messages))
        shown = self.daemon.output() + json.dumps(self.health()) + self.fetch("/metrics").body.decode()
        self.assertNotRegex(shown, "s3cr3t|open-sesame")

    def test_a_page_that_was_not_delivered_by_a_stop_comes_after_the_restart(self) -> None:
        pager, rise = Receiver(self, refusals=[503] * 1000), self.storm()[0].splitlines(keepends=True)
        self.serve(config=pager.notifier())
        self.post("".join(rise[:-200]))
        self.until("the alert fires", lambda: self.alerts("firing"))
        self.assertEqual(self.daemon.stop(), 0)
        pager.refusals.clear()
        self.serve()
        self.post("".join(rise[-200:]))
        pager.until(1)
        self.assertEqual(pager.pages(), [FIRES])

    def test_a_kill_does_not_repeat_a_page(self) -> None:
        self.serve(config=self.pager.notifier())
        self.post(self.storm()[0])
        self.pager.until(1)
        state = self.folder / "data/alerts.json"
        self.until("the page is recorded", lambda: state.exists() and "retry_storm" in state.read_text())
        self.daemon.destroy()
        self.serve()
        self.post(lines([record(1)]))
        self.let_alerts_move()
        self.assertEqual(self.pager.pages(), [FIRES])

    def test_an_old_log_pages_nobody(self) -> None:
        self.serve(self.write("old.log", self.storm(seconds_ago=86_400)[0]), config=self.pager.notifier())
        self.until("the storm is found", lambda: any(it["rule"] == "retry_storm" for it in self.findings()))
        self.let_alerts_move()
        self.assertEqual((self.pager.pages(), self.health()["state"]), ([], "finished"))

    def test_a_silent_source_alerts_until_it_speaks(self) -> None:
        self.serve("access.log", config=QUICK + 'silence_after = "3s"\n' + self.pager.notifier())

        def speak() -> None:
            self.append("access.log", lines(record(number) for number in range(10)))

        speak()
        self.pager.until(1)
        self.assertIn("access.log", self.pager.messages[0]["commonAnnotations"]["summary"])
        self.until("it resolves", lambda: speak() or len(self.pager.messages) > 1)
        self.assertEqual(self.pager.pages()[:2], [("firing", "source_silent"), ("resolved", "source_silent")])

    def test_a_source_whose_lines_stop_parsing_alerts(self) -> None:
        self.serve("access.log", config=QUICK + 'silence_after = "3s"\n' + self.pager.notifier())
        self.append("access.log", lines(record(number) for number in range(10)))
        self.until_used(10)
        self.until("it pages", lambda: self.append("access.log", "a new format\n") or self.pager.messages)
        self.assertEqual(self.pager.pages()[0][0], "firing")

    def test_a_silence_holds_a_page_back_across_a_restart_until_it_is_lifted(self) -> None:
        self.serve(config=self.pager.notifier())
        silence = self.fetch("/api/v1/silences", {"rule": "retry_storm", "duration": "1h"}).json()["id"]
        self.daemon.destroy()
        self.serve()
        self.post(self.storm()[0])
        self.until("the storm fires", lambda: self.alerts("firing"))
        self.let_alerts_move()
        self.assertEqual((self.alerts("firing")[0]["silenced"], self.pager.pages()), (True, []))

        self.fetch(f"/api/v1/silences/{silence}", method="DELETE").json()
        self.pager.until(1)
        self.assertEqual(self.pager.pages(), [FIRES])

    def test_a_silence_expires(self) -> None:
        self.serve(config=self.pager.notifier())
        rise, ends = self.storm()[0], time.time() + 4
        self.fetch("/api/v1/silences", {"duration": "4s"}).json()
        self.post(rise)
        self.pager.until(1)
        self.assertGreater(time.time(), ends)
        self.assertEqual(self.fetch("/api/v1/alerts").json()["silences"], [])

    def test_sighup_loads_new_rules_and_keeps_the_old_when_the_file_is_wrong(self) -> None:
        def rules() -> set[str]:
            return {finding["rule"] for finding in self.findings()}

        self.serve(self.write("storm.log", self.generate(STORM)), config="")
        self.until("the log is judged", lambda: "hammering" in rules())
        self.write("retryscope.toml", 'disabled_rules = ["hammering"]')
        self.daemon.send_signal(signal.SIGHUP)
        self.until("the rule is gone", lambda: "retry_storm" in (found := rules()) and "hammering" not in found)

        self.write("retryscope.toml", "disabled_rulez = []")
        self.daemon.send_signal(signal.SIGHUP)
        self.until("the mistake is shown", lambda: "retryscope.toml:1" in " ".join(self.health()["problems"]))
        self.assertNotIn("hammering", rules())

    def test_replay_prints_what_would_have_fired_and_sends_nothing(self) -> None:
        self.write("retryscope.toml", QUICK + self.pager.notifier())
        printed = self.retryscope("serve", "--replay", self.write("storm.log", self.generate(STORM))).stdout
        changes = [line.split() for line in printed.splitlines() if not line.startswith(" ")]
        self.assertEqual([tuple(words[3:5]) for words in changes], [FIRES, RESOLVES])
        # The storm begins at 14:01:00.
        self.assertTrue("14:01:00" < changes[0][1] <= "14:01:45", printed)
        self.assertEqual(self.pager.messages, [])

    def test_check_sends_a_test_alert_and_says_who_refused_it(self) -> None:
        self.write("retryscope.toml", self.pager.notifier() + Receiver(self, refusals=[404]).notifier("slack"))
        self.retryscope("check")
        self.assertEqual(self.pager.messages, [])
        failed = self.retryscope("check", "--test-alert", code=2)
        self.assertRegex(failed.stdout, r"webhook-1: delivered\nslack-2: .*404")
        self.assertNotIn("s3cr3t", failed.stdout + failed.stderr)
        self.assertEqual(self.pager.pages(), [("firing", "retryscope_test")])
        self.retryscope("check", "--test-alert")

    def test_promtool_accepts_the_metrics(self) -> None:
        self.serve(config=self.pager.notifier())
        self.execute("promtool", "check", "metrics", stdin=self.fetch("/metrics").body.decode())
        self.post(self.storm()[0])
        eventually("the storm fires", lambda: self.alerts("firing"))
        metrics = self.fetch("/metrics").body.decode()
        self.execute("promtool", "check", "metrics", stdin=metrics)
        self.assertRegex(metrics, r'retryscope_alerts\{state="firing"\} 1')
        self.assertNotRegex(metrics, "inventory-sync|example.com")
