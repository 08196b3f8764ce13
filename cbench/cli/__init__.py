"""The `cbench` command. Commands parse options and print; the lower layers do the work.

The application is imported on first use, so that `cbench.diagnose` and `cbench.new_plugin` do not
import Typer.
"""

lazy from cbench.cli.application import app, main

__all__ = ["app", "main"]
