"""The tutorial's commands run as written, on synthetic videos and with the real models."""

import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl

import cbench
from tests.support.videos import generate_scene, write_video

COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


def test_tutorial_commands_recommend_related_videos(cli):
    names = ["pilot", *(f"episode {number}" for number in range(1, 24))]
    for index, name in enumerate(names):
        write_video(Path(f"videos/{name}.mp4"), generate_scene(index, 8, colour=COLOURS[index % 3]))
    write_video(Path("new/premiere.mp4"), generate_scene(99, 8, colour=COLOURS[0]))
    rng = np.random.default_rng(0)
    # Each user watches videos of one colour for 60 s, and the others for 5 s.
    rows = [
        f"u{user},{name},{100 * index + user},{60 if user % 3 == index % 3 else 5}\n"
        for index, name in enumerate(names)
        for user in range(45)
        if rng.random() < 0.8
    ]
    Path("log.csv").write_text("user,item,time,seconds\n" + "".join(rows))

    tutorial = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")
    for line in "".join(re.findall(r"```sh\n(.*?)```", tutorial, re.DOTALL)).splitlines():
        process = cli(*shlex.split(line)[1:])
        assert process.returncode == 0, (line, process.stderr)

    assert all(result.metrics["map"] > 0.5 for result in cbench.load_results() if result.features)
    top_ids = pl.read_csv("related.csv").filter(query="premiere")["item"][:4]
    assert set(top_ids) <= set(names[::3])
    assert Path("related.html").read_text().count("<img") == 11
