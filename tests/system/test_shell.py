"""`shell` as a script uses it, and as a person does."""

import os
import pty
import select
import subprocess
import termios
import time

from support import BINARY, PATIENCE, STORM, Case, eventually

ENDLESS = "SELECT count(*) FROM requests a, requests b, requests c WHERE (a.line + b.line + c.line) % 7 = 1;"


class ShellCase(Case):
    def setUp(self) -> None:
        super().setUp()
        log = self.generate(STORM)
        self.log, self.requests = self.write("storm.log", log), log.count("\n")


class PipeTest(ShellCase):
    def test_statements_span_lines_and_the_last_needs_no_semicolon(self) -> None:
        script = "SELECT count(*) AS n\nFROM requests;\n\\output json\nSELECT 'a;b' AS text"
        printed = self.retryscope("shell", self.log, "--output", "csv", stdin=script).stdout
        self.assertEqual(printed.split(), ["n", str(self.requests), '[{"text":"a;b"}]'])

    def test_a_mistake_names_the_nearest_column_and_the_script_goes_on(self) -> None:
        done = self.retryscope("shell", self.log, stdin="SELECT cleint FROM requests;\ntop_retrying_clients\n", code=2)
        self.assertIn("`client`", done.stderr)
        self.assertIn("inventory-sync", done.stdout)


class TerminalTest(ShellCase):
    def open_shell(self) -> None:
        self.terminal, inside = pty.openpty()
        self.addCleanup(os.close, self.terminal)
        termios.tcsetwinsize(inside, (50, 200))
        # With a controlling terminal, Ctrl-C becomes a signal.
        command = ["setsid", "--ctty", BINARY, "shell", self.log, "--output", "csv"]
        streams = {"stdin": inside, "stdout": inside, "stderr": inside}
        self.shell = self.enterContext(subprocess.Popen(command, env=self.env | {"TERM": "xterm"}, **streams))
        self.addCleanup(self.shell.kill)
        self.addCleanup(os.close, inside)
        self.screen = ""
        self.expect("retryscope> ")

    def type(self, keys: str) -> None:
        os.write(self.terminal, keys.encode())

    def expect(self, *texts: str) -> None:
        def is_shown(text: str) -> bool:
            while select.select([self.terminal], [], [], 0)[0]:
                self.screen += os.read(self.terminal, 65536).decode(errors="replace")
            return text in self.screen

        for text in texts:
            eventually(f"the shell prints {text!r}", lambda text=text: is_shown(text))
            self.screen = self.screen.split(text, 1)[1]

    def test_completion_several_lines_and_history(self) -> None:
        self.open_shell()
        self.type("SELECT count(user_ag\t")
        self.expect("ent")
        self.type(") AS n\rFROM requests;\r")
        self.expect(str(self.requests), "retryscope> ")
        self.type("\x04")
        self.assertEqual(self.shell.wait(PATIENCE), 0)

        self.open_shell()
        self.type("\x1b[A\r")
        self.expect(str(self.requests))

    def test_ctrl_c_drops_a_line_or_cancels_a_query_and_keeps_the_shell(self) -> None:
        self.open_shell()
        self.type("SELECT unfinished\x03")
        self.expect("unfinished", "\n", "retryscope> ")
        self.type(ENDLESS + "\r")
        self.expect("= 1;", "\n")
        time.sleep(2)
        self.type("\x03")
        self.expect("cancelled", "retryscope> ")
        self.type("SELECT 6000 + 42 AS answer;\r")
        self.expect("6042")
