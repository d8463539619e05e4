"""From a real gateway's log to a limit that it loads, and on to the proof that the fix worked."""

import json
from collections.abc import Iterable
from pathlib import Path

from gateways import Haproxy, Nginx, Policy, busy_service, hammering, polite, send_orders
from support import STORM, Case, Reply, fetch, offences

AWKWARD = """a"b'c\\d $host; } # %[src] ~x"""
MULTILINE = "a\"; }\nreturn 418;\nhttp-request deny deny_status 418\n# 'b"


class GatewayCase(Case):
    def flood(self, gateway: Nginx | Haproxy, client: str) -> list[Reply]:
        return [fetch(gateway.port, "/ping", headers={"X-Client-Id": client}) for _ in range(120)]

    def assert_limits_only(
        self, gateway: Nginx | Haproxy, snippet: str, limited: Iterable[str], spared: Iterable[str]
    ) -> None:
        gateway.start("limited.log", snippet)
        for client in limited:
            refused = [reply for reply in self.flood(gateway, client) if reply.status != 200]
            self.assertEqual({reply.status for reply in refused}, {429}, client)
            self.assertGreater(int(refused[0].headers["Retry-After"]), 0)
        for client in spared:
            self.assertEqual({reply.status for reply in self.flood(gateway, client)}, {200}, client)
        gateway.stop()

    def log_of(self, gateway: Nginx | Haproxy, name: str, **policies: Policy) -> str:
        gateway.start(name)
        send_orders(gateway.port, policies, seconds=8)
        gateway.stop()
        return name

    def assert_reads_well(self, log: str) -> None:
        report = self.json("analyze", log)
        self.assertEqual(report["input"]["skipped"], {})
        found = offences(report["findings"])
        self.assertEqual(set(found), {"eager"})
        self.assertLessEqual({"hammering", "retry_after_ignored"}, found["eager"])
        for blind in report["not_judged"]:
            with self.subTest("the advised lines let a rule judge", rule=blind["rule"]):
                self.assertIn("client events", blind["reason"])

        requests = [json.loads(line) for line in (self.folder / log).read_text().splitlines()]
        retries = len(requests) - len({request["uri"] for request in requests})
        self.assertEqual((report["summary"]["requests"], report["summary"]["retries"]), (len(requests), retries))

    def snippet(self, gateway: Nginx | Haproxy, log: str | Path, *options: object) -> str:
        return self.retryscope("throttle", log, "--for", gateway.name, *options).stdout

    def assert_ids_stay_text(self, gateway: Nginx | Haproxy) -> None:
        log = self.generate(STORM)
        for name, hostile in [("inventory-sync", AWKWARD), ("billing-worker", MULTILINE)]:
            log = log.replace(f'"{name}"', json.dumps(hostile))
        snippet = self.snippet(gateway, self.write("hostile.log", log), "--rate", 1)
        self.assertNotRegex(snippet, r"(?m)^\s*(return|http-request deny deny_status) 418")
        self.assert_limits_only(gateway, snippet, [AWKWARD, "mobile-backend"], ["a", "storefront-1"])

    def assert_dry_run_refuses_nothing(self, gateway: Nginx | Haproxy) -> None:
        snippet = self.snippet(gateway, self.write("storm.log", self.generate(STORM)), "--dry-run", "--rate", 1)
        self.assert_limits_only(gateway, snippet, [], ["inventory-sync"])


class NginxTest(GatewayCase):
    def setUp(self) -> None:
        super().setUp()
        self.nginx = Nginx(self, self.mock(busy_service()))

    def test_an_incident_from_question_to_fix(self) -> None:
        before = self.log_of(self.nginx, "before.log", eager=hammering, patient=polite)
        self.assert_reads_well(before)
        self.retryscope("analyze", before, "--fail-on", "warning", code=1)

        self.assert_limits_only(self.nginx, self.snippet(self.nginx, before), ["eager"], ["patient"])

        after = self.log_of(self.nginx, "after.log", eager=polite, patient=polite)
        comparison = self.json("compare", before, after)
        self.assertLess(comparison["after"]["ratio_429"], comparison["before"]["ratio_429"] / 2)
        self.assertEqual([(it["client"], it["change"]) for it in comparison["offenders"]], [("eager", "fixed")])
        self.retryscope("analyze", after, "--fail-on", "warning")

    def test_a_client_id_stays_text(self) -> None:
        self.assert_ids_stay_text(self.nginx)

    def test_a_dry_run_refuses_nothing(self) -> None:
        self.assert_dry_run_refuses_nothing(self.nginx)


class HaproxyTest(GatewayCase):
    def setUp(self) -> None:
        super().setUp()
        self.haproxy = Haproxy(self, self.mock(busy_service()))

    def test_only_the_bad_client_is_named_and_limited(self) -> None:
        log = self.log_of(self.haproxy, "haproxy.log", eager=hammering, patient=polite)
        self.assert_reads_well(log)
        snippet = self.retryscope("throttle", log).stdout
        self.assert_limits_only(self.haproxy, snippet, ["eager"], ["patient"])

    def test_a_client_id_stays_text(self) -> None:
        self.assert_ids_stay_text(self.haproxy)

    def test_a_dry_run_refuses_nothing(self) -> None:
        self.assert_dry_run_refuses_nothing(self.haproxy)
