"""Runs the `cbench` command in a separate process."""

import json
import os
import subprocess
import sys
import textwrap

from tests.support import forked_cli


class CommandRunner:
    """Runs commands, by default in a fork that has already imported torch.

    Attributes:
        site_directory: A directory on the command's import path, for extra installed plugins.
        use_new_interpreter: Whether to start an interpreter instead of forking. A call that sets
            environment variables always does.
        env: The command's environment.
    """

    def __init__(self, site_directory, use_new_interpreter):
        self.site_directory = site_directory
        self.use_new_interpreter = use_new_interpreter
        self.env = {**os.environ, "PYTHONPATH": str(site_directory), "PYTHONDONTWRITEBYTECODE": "1"}

    def __call__(self, *arguments, **env):
        """Run a command with the extra variables `env`, and return its `CompletedProcess`."""
        arguments = list(map(str, arguments))
        if forked_cli.IS_AVAILABLE and not env and not self.use_new_interpreter:
            return forked_cli.run_forked(arguments, self.env)
        command = [sys.executable, "-m", "cbench", *arguments]
        return subprocess.run(command, env=self.env | env, capture_output=True, text=True)

    def run_json(self, *arguments, **env):
        """Run a command with `--json`, assert that it succeeds, and return the parsed output."""
        process = self(*arguments, "--json", **env)
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    def expect_error(self, *arguments, **env):
        """Assert that a command exits with 2 and no traceback, and return its stderr."""
        process = self(*arguments, **env)
        assert (process.returncode, process.stdout) == (2, ""), process.stderr
        assert "Traceback" not in process.stderr
        return process.stderr

    def install_plugin(self, name, source):
        """Install `source` as the module `name`, with a cbench entry point."""
        metadata_directory = self.site_directory / f"{name}-1.0.dist-info"
        metadata_directory.mkdir(parents=True, exist_ok=True)
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        (metadata_directory / "METADATA").write_text(metadata)
        (metadata_directory / "entry_points.txt").write_text(f"[cbench]\n{name} = {name}\n")
        (self.site_directory / f"{name}.py").write_text(textwrap.dedent(source))
