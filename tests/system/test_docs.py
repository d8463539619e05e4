"""The manual's commands run, and its configuration is valid."""

import re

from support import BINARY, ROOT, Case


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"(?ms)^```(?:{language})\n(.*?)^```$", (ROOT / page).read_text())


class DocsTest(Case):
    def setUp(self) -> None:
        super().setUp()
        (self.folder / "fixtures").symlink_to(ROOT / "fixtures")
        (self.folder / "bin").mkdir()
        (self.folder / "bin/retryscope").symlink_to(BINARY)
        self.env["PATH"] = f"{self.folder / 'bin'}:{self.env['PATH']}"

    def bash(self, script: str) -> str:
        return self.execute("bash", "-euo", "pipefail", "-c", script).stdout

    def test_the_readmes_commands_on_the_fixtures(self) -> None:
        script = "".join(blocks("README.md", "sh|bash")).replace("cargo run --release --", "retryscope")
        # The others install, need the reader's own logs, or run until they are stopped.
        commands = re.findall(r"(?m)^retryscope (?!serve).*fixtures/.*$", script)
        self.assertIn("Retry storm", self.bash("\n".join(commands)))

    def test_every_command_of_the_runbook_and_the_output_that_it_shows(self) -> None:
        printed = " ".join(self.bash("".join(blocks("docs/runbook.md", "sh"))).split())
        for line in "".join(blocks("docs/runbook.md", "text")).splitlines():
            self.assertIn(" ".join(line.split()), printed)

    def test_the_daemon_pages_configuration(self) -> None:
        self.write("retryscope.toml", "".join(blocks("docs/daemon.md", "toml")))
        checked = self.retryscope("check", env={"SLACK_WEBHOOK": "http://127.0.0.1/unused"})
        self.assertIn("2 notifiers", checked.stdout)
