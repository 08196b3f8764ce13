"""Loads the plugins, and looks up their components by name."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import cast

import pluggy

from cbench.errors import CbenchError, create_unknown_name_error
from cbench.registry import hooks
from cbench.registry.components import Component, Dataset, Evaluator, Learner, Similarity
from cbench.registry.plugin_files import PluginFile

HOOK_NAMES: dict[type[Component], str] = {
    Dataset: "cbench_datasets",
    Similarity: "cbench_similarities",
    Learner: "cbench_learners",
    Evaluator: "cbench_evaluators",
}


@dataclass(frozen=True)
class Registration:
    """A component and the plugin that declares it.

    Attributes:
        component: The declaration.
        plugin_label: The plugin's label in messages.
        module_name: The plugin's module, or None for a plugin object, which has no source file.
        is_installed: Whether the plugin was loaded from an entry point.
        plugin_file: The plugin's file, if it was passed to `--plugin`.
    """

    component: Component
    plugin_label: str
    module_name: str | None
    is_installed: bool
    plugin_file: PluginFile | None = None


def normalise_plugins(plugins: Iterable[object]) -> list[object]:
    """Convert a `plugins` argument, which may be a single path, to a list."""
    return [plugins] if isinstance(plugins, str | Path) else list(plugins)


class Registry:
    """The components of all loaded plugins.

    Args:
        plugins: File paths, modules or objects to load in addition to the installed plugins.

    Attributes:
        load_errors: A message for each installed plugin, module or object that failed to load.
        module_names: The module name of each such plugin that loaded, or None for an object.

    Raises:
        CbenchError: A plugin file failed to load.
    """

    def __init__(self, plugins: Iterable[object] = ()) -> None:
        self.load_errors: list[str] = []
        self.module_names: list[str | None] = []
        self._registrations: dict[str, dict[str, list[Registration]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._load_entry_points()
        plugins = normalise_plugins(plugins)
        paths = [plugin for plugin in plugins if isinstance(plugin, str | Path)]
        for plugin_file in dict.fromkeys(map(PluginFile.from_path, paths)):
            self._load_file(plugin_file)
        for plugin in plugins:
            if not isinstance(plugin, str | Path):
                self._load_object(plugin)

    def _load_entry_points(self) -> None:
        # Each access to a distribution's name parses its entire metadata file.
        format_distribution = cache(
            lambda distribution: f"{distribution.name} {distribution.version}"
        )
        for entry_point in entry_points(group="cbench"):
            origin = format_distribution(entry_point.dist) if entry_point.dist else entry_point.name
            label = f"{entry_point.module} ({origin})"
            self._load_plugin(label, entry_point.module, entry_point.load, is_installed=True)

    def _load_file(self, plugin_file: PluginFile) -> None:
        """Register the components of `plugin_file`. It was requested, so a failure is fatal."""
        try:
            components = _collect_components(plugin_file.import_module())
        except (Exception, SystemExit) as error:
            raise plugin_file.create_load_error(error) from error
        for component in components:
            registration = Registration(
                plugin_file.bind_targets(component),
                str(plugin_file.path),
                plugin_file.module_name,
                is_installed=False,
                plugin_file=plugin_file,
            )
            self._add_registration(registration)

    def _load_object(self, plugin: object) -> None:
        label = getattr(plugin, "__name__", type(plugin).__name__)
        module_name = label if isinstance(plugin, ModuleType) else None
        self._load_plugin(label, module_name, lambda: plugin, is_installed=False)

    def _load_plugin(
        self, label: str, module_name: str | None, loader: Callable[[], object], is_installed: bool
    ) -> None:
        """Register the components of the plugin that `loader` returns, or record its failure."""
        try:
            components = _collect_components(loader())
        except (Exception, SystemExit) as error:
            self.load_errors.append(
                f"The plugin {label} failed to load: {type(error).__name__}: {error}"
            )
            return
        self.module_names.append(module_name)
        for component in components:
            self._add_registration(Registration(component, label, module_name, is_installed))

    def _add_registration(self, registration: Registration) -> None:
        component = registration.component
        self._registrations[component.kind][component.name].append(registration)

    def get_registrations(self, component_type: type[Component]) -> list[Registration]:
        """Return all registrations of `component_type`, sorted by component name."""
        registrations_by_name = self._registrations[component_type.kind]
        names = sorted(registrations_by_name)
        return list(chain.from_iterable(registrations_by_name[name] for name in names))

    def get_registration(self, component_type: type[Component], name: str) -> Registration:
        """Look up the registration of a component.

        Args:
            component_type: `Dataset`, `Similarity`, `Learner` or `Evaluator`.
            name: The component's name.

        Returns:
            The only registration with that type and name.

        Raises:
            CbenchError: No plugin, or more than one, declares the component.
        """
        kind = component_type.kind
        registrations = self._registrations[kind].get(name)
        if not registrations:
            error = create_unknown_name_error(kind, name, self._registrations[kind])
            message = f"{error} To load a {kind} from a file, pass --plugin FILE."
            raise CbenchError("\n".join([message, *self.load_errors]))
        if len(registrations) > 1:
            labels_text = " and ".join(registration.plugin_label for registration in registrations)
            raise CbenchError(
                f"The {kind} {name!r} is registered by {labels_text}. Rename or uninstall one."
            )
        return registrations[0]

    def get_component[C: Component](self, component_type: type[C], name: str) -> C:
        """Return the component of `get_registration(component_type, name)`."""
        return cast(C, self.get_registration(component_type, name).component)

    def find_conflicts(self) -> list[str]:
        """Return an error message for each component name that several plugins register."""
        messages = []
        for component_type in HOOK_NAMES:
            for name in self._registrations[component_type.kind]:
                try:
                    self.get_registration(component_type, name)
                except CbenchError as error:
                    messages.append(str(error))
        return messages


def _collect_components(plugin: object) -> list[Component]:
    """Call the hooks of `plugin`, and return the components that they declare."""
    # Each plugin has a separate manager, so that its errors cannot affect another plugin.
    manager = pluggy.PluginManager("cbench")
    manager.add_hookspecs(hooks)
    manager.register(plugin)
    manager.check_pending()
    if not manager.get_hookcallers(plugin):
        raise TypeError("it has no hook. Decorate each hook with @cbench.hookimpl")
    components = []
    for component_type, hook_name in HOOK_NAMES.items():
        hook_results = getattr(manager.hook, hook_name)()
        for component in chain.from_iterable(hook_results):
            if not isinstance(component, component_type):
                raise TypeError(
                    f"{hook_name} returned {component!r}, not a cbench.{component_type.__name__}"
                )
            components.append(component)
    return components
