"""Fixtures for the inference tests."""

from pathlib import Path

import pytest

from tests.support.videos import generate_scene, write_video


@pytest.fixture
def clips_directory(tmp_path):
    """A `labelled` dataset of 16 synthetic clips, each with its colour as its only concept."""
    rows = ["file,split,concepts"]
    for index in range(16):
        concept, colour = ("blue", (0, 0, 255)) if index % 2 else ("red", (255, 0, 0))
        relative_path = f"videos/{concept}{index}.mp4"
        write_video(tmp_path / "clips" / relative_path, generate_scene(index, 12, colour=colour))
        rows.append(f"{relative_path},{'train' if index < 12 else 'test'},{concept}")
    Path("clips/labels.csv").write_text("\n".join(rows))
    return Path("clips")
