"""Catalogues on disk: the two CBVRP tracks, and a user's directory with the same layout."""

from functools import partial
from pathlib import Path

import cbench

SHOWS_TRACK = "track_1_shows"
MOVIES_TRACK = "track_2_movies"


def _contains_track(track: str, data_directory: Path) -> bool:
    """Return whether `data_directory` is the directory of `track`, or its parent."""
    directory_names = (data_directory.absolute().name, data_directory.resolve().name)
    return track in directory_names or (data_directory / track).is_dir()


def _is_user_catalogue(data_directory: Path) -> bool:
    """Return whether `data_directory` has splits or relevance lists, and is not a CBVRP track."""
    has_layout = (data_directory / "split").is_dir() or any(data_directory.glob("relevance_*.csv"))
    return has_layout and not any(
        _contains_track(track, data_directory) for track in (SHOWS_TRACK, MOVIES_TRACK)
    )


@cbench.hookimpl
def cbench_datasets() -> list[cbench.Dataset]:
    """Register the two CBVRP tracks and the `folder` dataset."""
    return [
        cbench.Dataset(
            "cbvrp-shows",
            "cbench_catalogues.layout:load_shows_track",
            f"The CBVRP TV shows track ({SHOWS_TRACK}).",
            recognises=partial(_contains_track, SHOWS_TRACK),
        ),
        cbench.Dataset(
            "cbvrp-movies",
            "cbench_catalogues.layout:load_movies_track",
            f"The CBVRP movies track ({MOVIES_TRACK}).",
            recognises=partial(_contains_track, MOVIES_TRACK),
        ),
        cbench.Dataset(
            "folder",
            "cbench_catalogues.layout:load_user_catalogue",
            "Your own features, splits and relevance lists.",
            recognises=_is_user_catalogue,
        ),
    ]
