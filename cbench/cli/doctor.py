"""The `cbench doctor` command."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Exit, Option

import cbench
from cbench.cli import options, terminal


def diagnose_installation(
    quick: Annotated[bool, Option("--quick", help="Skip the KeOps compilation test.")] = False,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Report versions, plugins and their errors, devices, and whether KeOps compiles."""
    with terminal.reserve_stdout() as stdout:
        if not quick:
            terminal.print_message("Compiling with KeOps can take a minute. --quick skips it.")
        diagnosis = cbench.diagnose(quick=quick, plugins=plugins or ())
        text = json.dumps(asdict(diagnosis)) if as_json else _format_diagnosis(diagnosis)
        print(text, file=stdout)
    raise Exit(2 if diagnosis.faults else 0)


def _format_diagnosis(diagnosis: cbench.Diagnosis) -> str:
    """Return `diagnosis` as titled sections of indented lines, without the empty sections."""
    device_lines = [f"{name}: {description}" for name, description in diagnosis.devices.items()]
    if len(diagnosis.devices) == 1:
        device_lines.append("cuda: torch detects no GPU")
    sections = {
        "Versions": [
            f"{name} {version or 'is not installed'}"
            for name, version in diagnosis.versions.items()
        ],
        "Missing extras": [
            f"In the checkout, run: pip install '.[{extra}]'" for extra in diagnosis.missing_extras
        ],
        "Plugins": [
            f"{name}: {', '.join(components)}" for name, components in diagnosis.plugins.items()
        ],
        "Errors": diagnosis.faults,
        "Devices": device_lines,
        "KeOps": [f"{device}: {status}" for device, status in diagnosis.keops.items()],
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)
