"""The `trecvid` dataset: the key-frames of TRECVID 2007, sampled as in the paper."""

import logging
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbench import CbenchError, KeyFrame, Task
from cbench.runtime import iter_files
from cbench_concepts import TrecvidParams
from cbench_concepts.concept_task import build_concept_task
from cbench_concepts.roles import read_roles
from cbench_concepts.trecvid_annotations import read_annotations

logger = logging.getLogger("cbench")

SAMPLE_SIZES = {"train": 17_114, "test": 9_352}
# The paper does not list roles. These are model-labelled, from the concept names alone.
FOREGROUND_CONCEPTS = """
    Airplane Animal Boat_Ship Bus Car Charts Computer_TV-screen Explosion_Fire Face Flag-US Maps
    Military People-Marching Person Police_Security Prisoner Truck Walking_Running
"""
BACKGROUND_CONCEPTS = """
    Building Court Crowd Desert Meeting Mountain Natural-Disaster Office Outdoor Road Sky Snow
    Sports Studio Urban Vegetation Waterscape_Waterfront Weather
"""
ROLES = {
    **dict.fromkeys(FOREGROUND_CONCEPTS.split(), "foreground"),
    **dict.fromkeys(BACKGROUND_CONCEPTS.split(), "background"),
}
FRAME_NAME_PATTERN = re.compile(r"shot(\d+)_(\d+)(?:_rkf|_nrkf_(\d+))?")


class FrameFile(NamedTuple):
    """A key-frame file. Instances sort by video and shot, with the representative frame first.

    Attributes:
        video_number: The number of the video.
        shot_number: The number of the shot within the video.
        subshot_number: The number of a non-representative key-frame, or −1 for the representative.
        name: The lowercase file name, without its suffix.
        path: The JPEG file.
    """

    video_number: int
    shot_number: int
    subshot_number: int
    name: str
    path: Path


def load_task(data_directory: Path, params: TrecvidParams) -> Task:
    """Load TRECVID 2007.

    Args:
        data_directory: A directory that contains the key-frames and `.ann` files, at any depth.
        params: The sampling protocol, its seed and the number of videos in each split.

    Returns:
        A task with concept labels and key-frames.

    Raises:
        CbenchError: If files are missing or malformed, or a split would be empty.
    """
    frames, annotation_paths = _find_files(data_directory)
    row_by_frame = {frame.name: row for row, frame in enumerate(frames)}
    concepts, label_matrix, locations = read_annotations(annotation_paths, row_by_frame, ROLES)
    if unknown_concepts := sorted(set(concepts) - set(ROLES)):
        logger.info(
            "These concepts are not among the 36 of TRECVID 2007: %s.", ", ".join(unknown_concepts)
        )
    annotated_video_numbers = sorted({frames[row].video_number for row in locations})
    labels_by_split = {}
    keyframes = defaultdict(list)
    for split, video_numbers in _split_videos(
        annotated_video_numbers, params, data_directory
    ).items():
        rows = [row for row in sorted(locations) if frames[row].video_number in video_numbers]
        if params.protocol == "paper":
            positive_rows = np.array(rows)[(label_matrix[rows] == 1).any(axis=1)]
            rows = _sample_rows(positive_rows, split, params.sample)
        if not rows:
            raise CbenchError(
                f"No key-frame of the {split} videos in {data_directory} has a positive label. "
                "Add annotations with the vote P for those videos."
            )
        rows_by_shot = defaultdict(list)
        for row in rows:
            frame = frames[row]
            shot_id = f"shot{frame.video_number}_{frame.shot_number}"
            rows_by_shot[shot_id].append(row)
            keyframes[shot_id].append(KeyFrame(frame.path, locations[row]))
        labels_by_split[split] = {
            shot_id: label_matrix[shot_rows] for shot_id, shot_rows in rows_by_shot.items()
        }
    roles = ROLES | read_roles(data_directory, concepts)
    return build_concept_task(
        "trecvid", concepts, labels_by_split, roles, keyframes=dict(keyframes)
    )


def _split_videos(
    video_numbers: list[int], params: TrecvidParams, data_directory: Path
) -> dict[str, set[int]]:
    """Assign the sorted `video_numbers` to the training and test splits, in that order."""
    if len(video_numbers) <= params.train_videos:
        raise CbenchError(
            f"{data_directory} has {len(video_numbers)} annotated video(s), so "
            f"train_videos={params.train_videos} leaves no test video. Add the remaining videos, "
            "or lower --set train_videos."
        )
    train_video_numbers = video_numbers[: params.train_videos]
    test_video_numbers = video_numbers[
        params.train_videos : params.train_videos + params.test_videos
    ]
    if len(test_video_numbers) < params.test_videos:
        logger.info(
            "The test split has only %d video(s), not %d.",
            len(test_video_numbers),
            params.test_videos,
        )
    return {"train": set(train_video_numbers), "test": set(test_video_numbers)}


def _sample_rows(positive_rows: NDArray[np.int64], split: str, seed: int) -> list[int]:
    """Return a sorted random sample of `positive_rows`, of the paper's size for `split`."""
    sample_size = SAMPLE_SIZES[split]
    if len(positive_rows) < sample_size:
        logger.info(
            "The %s videos have %d positive key-frames, and all are used. The paper sampled %d.",
            split,
            len(positive_rows),
            sample_size,
        )
    rng = np.random.default_rng([seed, sample_size])
    return sorted(rng.permutation(positive_rows)[:sample_size].tolist())


def _find_files(data_directory: Path) -> tuple[list[FrameFile], list[Path]]:
    """Return the sorted key-frames and annotation files under `data_directory`, at any depth."""
    frame_by_name: dict[str, FrameFile] = {}
    annotation_paths = []
    for path in iter_files(data_directory):
        name, _, suffix = path.name.lower().rpartition(".")
        if suffix == "ann" and not name.startswith("."):
            annotation_paths.append(path)
        elif suffix == "jpg" and (match := FRAME_NAME_PATTERN.fullmatch(name)):
            if name in frame_by_name:
                raise CbenchError(
                    f"{path} is a duplicate of the key-frame {frame_by_name[name].path}. "
                    "Remove one copy."
                )
            video_number, shot_number, subshot_number = map(int, match.groups("-1"))
            frame_by_name[name] = FrameFile(video_number, shot_number, subshot_number, name, path)
    if not frame_by_name or not annotation_paths:
        missing_description = (
            "*.ann files" if frame_by_name else "key-frames, such as TRECVID2007_1/shot1_1_RKF.jpg"
        )
        raise CbenchError(
            f"{data_directory} has no {missing_description}. "
            "Specify a directory that contains both key-frames and annotations."
        )
    return sorted(frame_by_name.values()), sorted(annotation_paths)
