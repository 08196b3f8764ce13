"""The sizes of the small synthetic datasets that learners and metrics are checked on."""

from cbench.registry.dataset_detection import CONCEPT_DEMO_DATASET, DEMO_DATASET

SMALL_DATASET_PARAMS: dict[str, dict[str, int]] = {
    DEMO_DATASET: {"train": 80, "val": 20, "test": 1, "frame_size": 12, "video_size": 8},
    CONCEPT_DEMO_DATASET: {"train": 30, "test": 12},
}
