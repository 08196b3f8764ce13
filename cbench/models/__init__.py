"""The base classes of models and kernels, and their shared algorithms."""

lazy from cbench.models.backbones import Backbone, are_vectors_equal, convert_to_float32_array
lazy from cbench.models.bilinear import BilinearSolver, SolverUpdates
lazy from cbench.models.deduplication import find_unique_keys, find_unique_rows
lazy from cbench.models.dropout import Dropout
lazy from cbench.models.embeddings import BackboneOutput
lazy from cbench.models.holdout import Holdout
lazy from cbench.models.kernel import NormalisedDotProduct
lazy from cbench.models.landmarks import (
    find_training_rows,
    get_landmark_count,
    sample_landmark_rows,
)
lazy from cbench.models.linalg import gather_columns
lazy from cbench.models.model import MemberModel
lazy from cbench.models.network import NetworkModel
lazy from cbench.models.optimiser import AveragedAdam
lazy from cbench.models.pretrained import (
    PretrainedModel,
    PretrainedModelName,
    read_checkpoint_config,
    wrap_checkpoint_errors,
)
lazy from cbench.models.processors import (
    PIXEL_VALUES_KEY,
    ImageProcessor,
    create_probe_image,
    load_image_processor,
)

__all__ = [
    "PIXEL_VALUES_KEY",
    "AveragedAdam",
    "Backbone",
    "BackboneOutput",
    "BilinearSolver",
    "Dropout",
    "Holdout",
    "ImageProcessor",
    "MemberModel",
    "NetworkModel",
    "NormalisedDotProduct",
    "PretrainedModel",
    "PretrainedModelName",
    "SolverUpdates",
    "are_vectors_equal",
    "convert_to_float32_array",
    "create_probe_image",
    "find_training_rows",
    "find_unique_keys",
    "find_unique_rows",
    "gather_columns",
    "get_landmark_count",
    "load_image_processor",
    "read_checkpoint_config",
    "sample_landmark_rows",
    "wrap_checkpoint_errors",
]
