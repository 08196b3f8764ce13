"""Terminal output: the escaping of control characters, and progress reports."""

import io
import sys

from cbench.cli.terminal import escape_control_characters, show_progress


class FakeTerminal(io.StringIO):
    """A text buffer that reports itself as a terminal."""

    def isatty(self):
        return True


def test_only_control_characters_are_escaped():
    text = "\x1b[31m\r\x07\x9b\u202e é 東\t\n"
    assert escape_control_characters(text) == r"\x1b[31m\r\x07\x9b\u202e" + " é 東\t\n"


def test_title_is_escaped_in_stdout_and_stderr(cli, data_directory):
    data_directory = data_directory.rename("red\x1b[31m")
    for arguments in (
        ("run", "--learner", "raw", "--data", data_directory),
        ("data", "check", data_directory),
        ("run", "--learner", "raw", "--data", data_directory / "missing"),
    ):
        process = cli(*arguments)
        assert r"red\x1b[31m" in process.stdout + process.stderr
        assert "\x1b" not in process.stdout + process.stderr
    assert "\x1b" not in cli("leaderboard").stdout


def test_progress_without_terminal_prints_one_line_per_25_percent(capsys):
    with show_progress() as report_progress:
        for completed_count in range(11):
            report_progress("Step", completed_count, 10)
    expected_lines = ["Step: 0%", "Step: 25%", "Step: 50%", "Step: 75%", "Step: 100%"]
    assert capsys.readouterr().err.splitlines() == expected_lines


def test_progress_bar_prints_label_without_parsing_markup(monkeypatch):
    stderr = FakeTerminal()
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress() as report_progress:
        report_progress("[red]Step", 3, 10)
    assert "[red]Step" in stderr.getvalue()
    assert "30%" in stderr.getvalue()
