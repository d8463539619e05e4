"""`explain` recovers the policy that a generated client was given."""

import re

from support import ROOT, STORM, Case

SERVICE = """
seed = 71
seconds = 600
[[services]]
capacity = 1000
dips = [{ during = { from = 30, to = 400 }, capacity = 0 }]
overload = { status = 503, wait = 3 }
"""
# A cap that the delays never reach cannot show, and nor can a backoff that the server's wait hides.
POLICIES = {
    "immediate": {"attempts": 5, "delay": 0.05, "factor": 1, "jitter": "none", "wait": "ignore"},
    "fixed": {"attempts": 6, "delay": 2, "factor": 1, "jitter": "none", "wait": "ignore"},
    "doubling": {"attempts": 5, "delay": 0.5, "factor": 2, "jitter": "none", "wait": "ignore"},
    "capped": {"attempts": 8, "delay": 0.4, "factor": 3, "cap": 10, "jitter": "none", "wait": "ignore"},
    "equal-jitter": {"attempts": 5, "delay": 1, "factor": 2, "jitter": "equal", "wait": "ignore"},
    "full-jitter": {"attempts": 8, "delay": 1, "factor": 2, "cap": 8, "jitter": "full", "wait": "ignore"},
    "obedient": {"attempts": 4, "wait": "obey"},
    "obedient-with-jitter": {"attempts": 3, "wait": "obey_plus_jitter"},
}


def scenario():
    def table(policy):
        return ", ".join(f"{key} = {value!r}" for key, value in policy.items())

    groups = [f'[[clients]]\nname = "{name}"\nrate = 1\nretry = {{ {table(it)} }}\n' for name, it in POLICIES.items()]
    return SERVICE + "".join(groups)


class ExplainTest(Case):
    def setUp(self):
        super().setUp()
        self.log = self.write("policies.log", self.generate(self.write("policies.toml", scenario())))

    def test_parameters_are_recovered_within_15_percent(self):
        for client, given in POLICIES.items():
            with self.subTest(client):
                found = self.json("explain", client, self.log)["policy"]
                self.assertEqual(found["max_attempts"], given["attempts"], found)
                self.assertEqual(found["obeys"], given["wait"] != "ignore", found)
                if found["obeys"]:
                    continue
                self.assertEqual(found["jitter"], given["jitter"], found)
                for ours, theirs in [("delay", "first_delay"), ("factor", "factor"), ("cap", "cap")]:
                    if ours in given:
                        self.assertAlmostEqual(found[theirs] or 0, given[ours], delta=0.15 * given[ours], msg=found)
                    else:
                        self.assertIsNone(found[theirs], found)

    def test_a_note_names_no_other_client(self):
        note = self.retryscope("explain", "doubling", self.log, "--output", "markdown").stdout
        self.assertIn("doubling", note)
        self.assertNotIn("full-jitter", note)


class FindingsTest(Case):
    def herd(self, more=""):
        text = (ROOT / "fixtures/rules/synchronized_retries.fires.toml").read_text() + more
        return self.write("herd.log", self.generate(self.write("herd.toml", text)))

    def test_a_member_of_a_herd_is_told_so_and_a_client_with_jitter_is_not(self):
        log = self.herd('[[clients]]\nname = "spread"\nrate = 1\nretry = { wait = "obey_plus_jitter" }\n')
        member = next(it["client"] for it in self.json("analyze", log)["clients"] if it["client"] != "spread")
        found = self.json("explain", member, log)
        self.assertEqual([it["rule"] for it in found["findings"]], ["synchronized_retries"])
        self.assertIn("one of a herd", found["note"])
        self.assertIsNone(found["throttle"])
        self.assertNotIn("in waves", self.json("explain", "spread", log)["note"])

    def test_a_librarys_setting_is_given_once(self):
        log = self.write("storm.log", self.generate(STORM))
        self.assertEqual(self.json("explain", "inventory-sync", log)["note"].count("HTTPAdapter"), 1)

    def test_no_finding_is_no_acquittal_where_rules_are_blind(self):
        log = self.write("storm.log", self.generate(STORM, "--style", "combined"))
        client = self.json("analyze", log)["clients"][-1]["client"]
        self.assertRegex(self.retryscope("explain", client, log).stdout, r"(?s)Could not judge:.*retry_after_ignored")

    def test_the_note_to_a_proxy_shows_nobodys_requests(self):
        behind_one = re.sub(r"(?m)^\S+", "192.0.2.1", self.generate(STORM, "--style", "combined"))
        done = self.retryscope("explain", "192.0.2.1", self.write("proxy.log", behind_one), "--output", "markdown")
        self.assertIn("many users", done.stderr)
        self.assertNotIn("/v1/", done.stdout)
