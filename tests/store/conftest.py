import pytest

# The plugin writes to stdout, which must not corrupt the output of --json.
PLUGIN_SOURCE = """
    import os, signal
    import numpy as np
    import cbench
    import direction

    class SignedModel(cbench.Model):
        def score(self, queries, candidates):
            print("output from Python")
            os.write(1, b"output from C")
            if "KILL_SIGNAL" in os.environ:
                os.kill(os.getpid(), int(os.environ["KILL_SIGNAL"]))
            return direction.SIGN * queries.vectors("visual") @ candidates.vectors("visual").T

    @cbench.hookimpl
    def cbench_learners():
        return [cbench.Learner("signed", SignedModel)]
"""


@pytest.fixture
def plugin_run_arguments(cli, data_directory):
    """Install the plugin `signed` and its module `direction`, and return the command to run it."""
    cli.install_plugin("signed", PLUGIN_SOURCE)
    (cli.site_directory / "direction.py").write_text("SIGN = +1")
    return ("run", "--learner", "signed", "--data", data_directory)
