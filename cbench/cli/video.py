"""The `cbench extract` and `cbench shots` commands."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import cbench
from cbench.cli import options, terminal


def extract_features(
    media_paths: Annotated[
        list[Path],
        Argument(metavar="VIDEOS...", help="Video or image files, or directories of them."),
    ],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="The dataset directory.")
    ],
    frame_model: Annotated[
        str | None,
        Option(
            "--frames",
            metavar="MODEL",
            help="The model for frames: facebook/dinov2-small, inception, none, ...",
        ),
    ] = None,
    motion_model: Annotated[
        str | None,
        Option(
            "--motion",
            metavar="MODEL",
            help="The model for whole videos: microsoft/xclip-base-patch32, none, ...",
        ),
    ] = None,
    fps: Annotated[
        float | None,
        Option(metavar="N", help="The frames sampled per second. By default 1 for a new dataset."),
    ] = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Extract features from videos and images. Run it again to resume, or to add files."""
    with terminal.reserve_stdout() as stdout:
        with terminal.show_progress() as progress:
            extraction = cbench.extract(
                media_paths,
                output_directory,
                frames=frame_model,
                motion=motion_model,
                fps=fps,
                device=device,
                progress=progress,
            )
        for message in extraction.failed:
            terminal.print_message(f"Error: {message}")
        summary = (
            f"{len(extraction.extracted):,} extracted, {len(extraction.unchanged):,} unchanged, "
            f"{len(extraction.failed):,} failed. Features: {', '.join(extraction.features)}."
        )
        print(json.dumps(vars(extraction)) if as_json else summary, file=stdout)
    if extraction.failed:
        raise Exit(2)


def detect_shots(
    video_path: Annotated[Path, Argument(metavar="VIDEO", help="A video file.")],
    output_directory: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Write the key-frames to this directory.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Detect the shots of a video and their key-frames."""
    with terminal.reserve_stdout() as stdout:
        shots = cbench.shots(video_path, out=output_directory)
        if as_json:
            cut_indices = [shot.start for shot in shots[1:]]
            records = [{**vars(shot), "keyframes": shot.keyframes} for shot in shots]
            print(json.dumps({"cuts": cut_indices, "shots": records}), file=stdout)
        else:
            rows = [
                [
                    str(shot_number),
                    f"{shot.start}-{shot.stop - 1}",
                    f"{shot.seconds:.2f}",
                    ", ".join(map(str, shot.keyframes)),
                ]
                for shot_number, shot in enumerate(shots, start=1)
            ]
            terminal.print_table(stdout, ["shot", "frames", "seconds", "key-frames"], rows)
