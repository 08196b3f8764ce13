"""The `cbench list` command."""

from typing import TextIO

from cbench.cli import options, terminal
from cbench.errors import CbenchError
lazy from cbench.registry.components import Component
lazy from cbench.registry.plugin_registry import HOOK_NAMES, Registry


def list_components(plugins: options.Plugins = None) -> None:
    """List the datasets, kernels, learners and metrics, with their parameters."""
    with terminal.reserve_stdout() as stdout:
        registry = Registry(plugins or ())
        for component_type in HOOK_NAMES:
            print(f"{component_type.kind.capitalize()}s", file=stdout)
            for registration in registry.get_registrations(component_type):
                _print_component(stdout, registration.component)
            print(file=stdout)
    for load_error in registry.load_errors:
        terminal.print_message(load_error)
    if conflicts := registry.find_conflicts():
        raise CbenchError("\n".join(conflicts))


def _print_component(stream: TextIO, component: Component) -> None:
    """Print the summary of `component`, and each parameter's default and description."""
    print(f"  {component.usage:<26} {component.summary}".rstrip(), file=stream)
    for key, default in component.format_defaults().items():
        setting = f"{key}={default}" if default else key
        description = component.params.model_fields[key].description or ""
        print(f"      {setting:<22} {description}".rstrip(), file=stream)
