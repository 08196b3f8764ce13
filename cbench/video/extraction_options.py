"""Combines the options of `cbench extract` with the features recorded in a data directory."""

from pathlib import Path

from cbench.errors import CbenchError
from cbench.video import extraction_config
from cbench.video.extraction_config import ExtractionConfig, read_configs

DEFAULT_FPS = 1.0
MAX_FPS = 120
NO_MODEL = "none"


def resolve_configs(
    data_directory: Path, frames: str | Path | None, motion: str | Path | None, fps: float | None
) -> dict[str, ExtractionConfig]:
    """Determine the features to extract.

    Args:
        data_directory: The value of `--out`.
        frames: The value of `--frames`, or None if the option is absent.
        motion: The value of `--motion`, or None if the option is absent.
        fps: The value of `--fps`, or None if the option is absent.

    Returns:
        The recorded configs and those that the options add, by feature name.

    Raises:
        CbenchError: An option is invalid, or conflicts with a feature in `data_directory`.
    """
    if fps is not None and not 0 < fps <= MAX_FPS:
        raise CbenchError(f"Invalid --fps {fps:g}. Use a number above 0 and at most {MAX_FPS}.")
    configs = read_configs(data_directory)
    if not configs:
        frames = frames or extraction_config.DEFAULT_FRAME_MODEL
        motion = motion or extraction_config.DEFAULT_MOTION_MODEL
    recorded_fps = next((config.fps for config in configs.values() if config.fps), None)
    if recorded_fps and fps not in (None, recorded_fps):
        raise CbenchError(
            f"The frames in {data_directory} were sampled at --fps {recorded_fps:g}. "
            "Omit --fps, or use another --out directory."
        )
    for model, model_fps in ((frames, fps or recorded_fps or DEFAULT_FPS), (motion, None)):
        if model is not None and str(model).lower() != NO_MODEL:
            name = extraction_config.derive_feature_name(model)
            configs[name] = _resolve_config(
                data_directory, name, model, model_fps, configs.get(name)
            )
    if fps is not None and not any(config.fps for config in configs.values()):
        raise CbenchError("--fps applies to the --frames model, which is not set. Omit --fps.")
    if not configs:
        raise CbenchError("--frames and --motion are both none. Set one of them to a model.")
    return configs


def _resolve_config(
    data_directory: Path,
    feature_name: str,
    model: str | Path,
    fps: float | None,
    recorded_config: ExtractionConfig | None,
) -> ExtractionConfig:
    """Return the config of one feature, unless it would replace a different stored feature."""
    model_source = extraction_config.resolve_model_source(model)
    if recorded_config and (recorded_config.model, recorded_config.fps) == (str(model_source), fps):
        return recorded_config
    config = ExtractionConfig.from_model(model_source, fps)
    if recorded_config and recorded_config.has_same_model_and_frames(config):
        # The model directory has moved. The feature retains its format.
        return recorded_config.model_copy(update={"model": config.model})
    if recorded_config or _has_feature_files(data_directory, feature_name):
        raise CbenchError(
            f"{data_directory} has another feature named {feature_name!r}. "
            "Use another --out directory."
        )
    return config


def _has_feature_files(data_directory: Path, feature_name: str) -> bool:
    matrix_path = data_directory / "features" / f"{feature_name}.npy"
    item_paths = data_directory.glob(f"feature/*/[!.]*-{feature_name}.npy")
    return any(path.exists() for path in (matrix_path, *item_paths))
