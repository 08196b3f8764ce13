"""Detection of whether an I/O error was raised by the core or by a plugin."""

import sysconfig
import traceback
from importlib.metadata import entry_points
from pathlib import Path
from types import FrameType


def is_raised_by_plugin(error: BaseException) -> bool:
    """Return whether plugin code ran between the innermost frame of the core and `error`."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    plugin_packages = {
        entry_point.module.partition(".")[0] for entry_point in entry_points(group="cbench")
    }
    for frame in reversed(frames):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package == "cbench":
            return False
        if package in plugin_packages or not _is_library_frame(frame):
            return True
    return False


def _is_library_frame(frame: FrameType) -> bool:
    """Return whether `frame` belongs to the standard library or an installed distribution."""
    filename = frame.f_code.co_filename
    path = Path(filename)
    return (
        filename.startswith("<frozen ")
        or path.is_relative_to(sysconfig.get_path("stdlib"))
        or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    )
