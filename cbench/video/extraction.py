"""Extracts the missing and outdated features of videos into a data directory."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cbench.errors import CbenchError
from cbench.runtime import devices, files
from cbench.runtime.output_paths import validate_output_directory
from cbench.runtime.progress import ProgressCallback, ignore_progress
from cbench.video.extraction_config import ExtractionConfig, read_configs, write_configs
from cbench.video.extraction_options import resolve_configs
from cbench.video.item_directory import DECODER_VERSION, ItemDirectory, SourceFile
from cbench.video.media import (
    create_id_collision_error,
    find_media,
    is_still_image,
    normalise_id,
    require_video_extra,
)
lazy from cbench.video.decoder_changes import differs_from_version_1

# This module imports torch, which is not needed if all features are up to date.
lazy from cbench.video.pipeline import ExtractionJob, Pipeline

PROGRESS_STEPS_PER_FILE = 1000


@dataclass(frozen=True)
class Extraction:
    """The result of `extract`. Each list is sorted.

    Attributes:
        features: The names of the extracted features in the output directory.
        extracted: The ids of the files for which features were written.
        unchanged: The ids of the files whose features were up to date.
        failed: An error message for each file that could not be used.
    """

    features: list[str]
    extracted: list[str]
    unchanged: list[str]
    failed: list[str]


@dataclass(frozen=True)
class _ItemUpdate:
    """The missing features of one item, and the stale features to delete before writing."""

    item_directory: ItemDirectory
    source: SourceFile
    missing_features: Sequence[str]
    stale_features: Sequence[str]


def extract(
    videos: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    frames: str | Path | None = None,
    motion: str | Path | None = None,
    fps: float | None = None,
    device: str = "auto",
    progress: ProgressCallback = ignore_progress,
) -> Extraction:
    """Extract features from videos and images, like `cbench extract`.

    The features that are already recorded in `out` are extracted for every file.

    Args:
        videos: Files, and directories to search recursively.
        out: The data directory that receives the features.
        frames: An image model: a name on the model hub, a directory, or `none`. For a directory
            without extracted features, the default is `facebook/dinov2-small`.
        motion: A video model, in the same forms. For a directory without extracted features, the
            default is `microsoft/xclip-base-patch32`.
        fps: The frames per second for `frames`. The default is the recorded rate, or else 1.
        device: `auto`, `cpu` or `cuda`.
        progress: A callback that receives a label, the completed count and the total count.

    Returns:
        The outcome for each file. An unreadable file is listed in `failed`, and does not raise.

    Raises:
        CbenchError: An argument is invalid, `videos` contains no media files, two files have the
            same id, or a model is unusable.
    """
    require_video_extra()
    if isinstance(videos, str | Path):
        videos = [videos]
    input_paths = [files.expand_path(path) for path in videos]
    data_directory = files.expand_path(out)
    validate_output_directory(data_directory, "--out")
    devices.validate_device(device)
    media, error_messages = find_media(input_paths)
    if not media:
        summary = (
            f"No videos or images found in {', '.join(map(str, input_paths))}. Check the path."
        )
        raise CbenchError("\n".join([summary, *error_messages]))
    configs = resolve_configs(data_directory, frames, motion, fps)
    result = update_features(data_directory, media, configs, device, progress)
    return replace(result, failed=sorted(error_messages + result.failed))


def update_features(
    data_directory: Path,
    media: Mapping[str, Path],
    configs: Mapping[str, ExtractionConfig],
    device: str,
    progress: ProgressCallback = ignore_progress,
) -> Extraction:
    """Extract the features that are missing or outdated in a data directory.

    Args:
        data_directory: The directory that receives the features.
        media: The video and image files, by id.
        configs: The features that every file must have, by name.
        device: `auto`, `cpu` or `cuda`.
        progress: A callback that receives a label, the completed count and the total count.

    Returns:
        The outcome for each file.

    Raises:
        CbenchError: An id belongs to another file in `data_directory`, or a model is unusable.
    """
    updates: dict[Path, _ItemUpdate] = {}
    unchanged_ids = []
    error_messages = []
    path_by_id = {normalise_id(path.name): path for path in data_directory.glob("feature/*")}
    for file_count, (item_id, path) in enumerate(media.items(), 1):
        item_directory = ItemDirectory(data_directory, item_id)
        existing_path = path_by_id.get(normalise_id(item_id))
        if existing_path and not item_directory.is_same_directory(existing_path):
            raise create_id_collision_error(existing_path, path)
        stored_source = item_directory.read_source()
        try:
            update = _plan_update(item_directory, path, stored_source, list(configs))
        except OSError as error:
            error_messages.append(f"{path}: {error.strerror}. Rename, replace or remove it.")
            continue
        if update.missing_features:
            updates[path] = update
        else:
            unchanged_ids.append(item_id)
            if update.source != stored_source:
                item_directory.write_source(update.source)
        progress("Checking files", file_count, len(media))
    extracted_ids: list[str] = []
    if updates:
        extracted_ids, job_errors = _run_updates(data_directory, updates, configs, device, progress)
        error_messages += job_errors
    elif unchanged_ids and read_configs(data_directory) != configs:
        write_configs(data_directory, configs)
    return Extraction(
        sorted(configs), sorted(extracted_ids), sorted(unchanged_ids), sorted(error_messages)
    )


def _plan_update(
    item_directory: ItemDirectory,
    path: Path,
    stored_source: SourceFile | None,
    feature_names: list[str],
) -> _ItemUpdate:
    """Compare the file `path` with `stored_source`, and return the item's required update."""
    source = item_directory.describe_source(path, stored_source)
    stored_features = item_directory.get_stored_features(feature_names)
    if stored_source and stored_source.sha256 == source.sha256:
        if _has_same_frames(path, stored_source.decoder_version):
            missing_features = [name for name in feature_names if name not in stored_features]
            return _ItemUpdate(item_directory, source, missing_features, stale_features=())
    elif stored_source and stored_source.relative_path != source.relative_path:
        stored_path = item_directory.data_directory / stored_source.relative_path
        if stored_path.exists():
            raise create_id_collision_error(stored_path.resolve(), path)
    return _ItemUpdate(item_directory, source, feature_names, stale_features=feature_names)


def _has_same_frames(path: Path, decoder_version: int) -> bool:
    """Return whether the current decoder and `decoder_version` return equal frames of `path`."""
    if decoder_version == DECODER_VERSION or is_still_image(path):
        return True
    return decoder_version == 1 and not differs_from_version_1(path)


def _run_updates(
    data_directory: Path,
    updates: Mapping[Path, _ItemUpdate],
    configs: Mapping[str, ExtractionConfig],
    device: str,
    progress: ProgressCallback,
) -> tuple[list[str], list[str]]:
    """Execute `updates`, and return the extracted ids and the error messages."""
    jobs = [ExtractionJob(path, update.missing_features) for path, update in updates.items()]
    required_configs = {name: configs[name] for job in jobs for name in job.feature_names}
    pipeline = Pipeline(required_configs, devices.resolve_device(device))
    step_count = PROGRESS_STEPS_PER_FILE * len(jobs)

    def report_progress(file_count: float) -> None:
        progress("Extracting", int(PROGRESS_STEPS_PER_FILE * file_count), step_count)

    extracted_ids: list[str] = []
    error_messages = []
    for job, features in pipeline.run_jobs(jobs, report_progress):
        update = updates[job.path]
        item_directory = update.item_directory
        if job.error_message:
            message_suffix = (
                " Its existing features are unchanged." if item_directory.read_source() else ""
            )
            error_messages.append(job.error_message + message_suffix)
            continue
        # A model is recorded only after its first successful extraction.
        if not extracted_ids:
            write_configs(data_directory, configs)
        item_directory.write_features(update.source, features, job.thumbnail, update.stale_features)
        extracted_ids.append(item_directory.item_id)
    progress("Extracting", step_count, step_count)
    return extracted_ids, error_messages
