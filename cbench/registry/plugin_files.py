"""Loads a single-file plugin. The file is executed only if the user passes it to `--plugin`."""

import hashlib
import sys
import traceback
from dataclasses import dataclass, replace
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from cbench.errors import CbenchError
from cbench.registry.components import Component
from cbench.runtime.files import expand_path


@dataclass(frozen=True)
class PluginFile:
    """A plugin's source file. It is read once, so the executed code is the hashed code.

    Attributes:
        path: The resolved path of the file.
        source: The file's content.
    """

    path: Path
    source: bytes

    @classmethod
    def from_path(cls, path: str | Path) -> PluginFile:
        """Read a plugin file.

        Args:
            path: The value of `--plugin`.

        Returns:
            The file, not yet executed.

        Raises:
            CbenchError: `path` is not an existing .py file.
        """
        expanded_path = expand_path(path)
        if expanded_path.suffix != ".py" or not expanded_path.is_file():
            raise CbenchError(
                f"--plugin {path} is not a .py file. Check the path. To use a package, install it "
                "with pip and omit --plugin."
            )
        return cls(expanded_path.resolve(), expanded_path.read_bytes())

    @property
    def digest(self) -> str:
        """The hexadecimal SHA-256 digest of `source`."""
        return hashlib.sha256(self.source).hexdigest()

    @property
    def module_name(self) -> str:
        """A name derived from the content, so that a file such as random.py shadows no module."""
        return f"cbench_file_{self.digest[:16]}"

    def import_module(self) -> ModuleType:
        """Return the file's module, and execute `source` unless it is already imported."""
        module = sys.modules.get(self.module_name)
        if module is None or module.__file__ != str(self.path):
            spec = ModuleSpec(self.module_name, SourceFileLoader(self.module_name, str(self.path)))
            module = module_from_spec(spec)
            module.__file__ = str(self.path)
            sys.modules[self.module_name] = module
            try:
                # The loader is not used, because its cached bytecode can be stale.
                exec(compile(self.source, self.path, "exec"), vars(module))
            except BaseException:
                del sys.modules[self.module_name]
                raise
        return module

    def bind_targets(self, component: Component) -> Component:
        """Redirect the lazy targets that refer to this file, such as `my_plugin:Model`.

        Args:
            component: A component that the file declares.

        Returns:
            A copy of `component` in whose targets `module_name` replaces the file's stem.
        """
        prefix = f"{self.path.stem}:"
        bound_targets: dict[str, Any] = {}
        for field in ("target", "chance"):
            target = getattr(component, field, None)
            if isinstance(target, str) and target.startswith(prefix):
                bound_targets[field] = f"{self.module_name}:{target.removeprefix(prefix)}"
        return replace(component, **bound_targets)

    def create_load_error(self, error: BaseException) -> CbenchError:
        """Return a CbenchError that reports `error` with the line of this file that raised it."""
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == str(self.path)]
        location = f"{self.path}, line {line_numbers[-1]}," if line_numbers else self.path
        hint = "Fix the file."
        if isinstance(error, ImportError):
            hint = "Install the imported module, or add its directory to PYTHONPATH."
        return CbenchError(
            f"The plugin {location} failed to load: {type(error).__name__}: {error}. {hint}"
        )
