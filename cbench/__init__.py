"""cbench: a plugin-based benchmark of content-based video retrieval.

Each public name is imported on first use, so that declaring a plugin or reading results does not
import torch.
"""

from cbench.runtime import startup  # noqa: F401 (it records the time of this import)
lazy from cbench.cli.diagnosis import Diagnosis, diagnose
lazy from cbench.cli.scaffold import new_plugin
lazy from cbench.data.features import Feature
lazy from cbench.data.items import Items
lazy from cbench.data.keyframes import KeyFrame, pixels
lazy from cbench.data.labels import Labels
lazy from cbench.data.loading import load_task
lazy from cbench.data.task import Split, Task
lazy from cbench.data.training import Training
lazy from cbench.errors import CbenchError
lazy from cbench.evaluation.memory_scoring import score_rankings
lazy from cbench.evaluation.ranks import Detections, Pool, Ranks, Top
lazy from cbench.evaluation.scoring import Scores, score
lazy from cbench.experiments.paper import run_paper
lazy from cbench.experiments.reproduction import Reproduction, reproduce
lazy from cbench.experiments.sweeps import Sweep, sweep
lazy from cbench.experiments.tuning import tune
lazy from cbench.formats.dataset_files import read_lists, read_splits
lazy from cbench.formats.dataset_paths import any_case
lazy from cbench.formats.feature_files import read_features
lazy from cbench.inference.concept_search import Match, search
lazy from cbench.inference.fitting import Fitted, fit
lazy from cbench.inference.recommendation import Neighbour, predict, similar
lazy from cbench.ingest.dataset_check import check_data
lazy from cbench.ingest.feature_import import import_feature
lazy from cbench.ingest.log_import import from_log
lazy from cbench.models.epochs import EpochModel
lazy from cbench.models.formation import Formation
lazy from cbench.models.kernel import Kernel, Points
lazy from cbench.models.landmarks import Gram, Nystrom
lazy from cbench.models.linalg import distances, inner
lazy from cbench.models.model import Context, Model, State
lazy from cbench.models.triplet_network import TripletNetwork
lazy from cbench.models.triplets import Triplets, TripletSampler
lazy from cbench.registry.components import (
    CONCEPT_METRICS,
    Dataset,
    Evaluator,
    Learner,
    Need,
    Similarity,
)
lazy from cbench.registry.hooks import hookimpl
lazy from cbench.registry.params import Choice, Params, Range
lazy from cbench.registry.shared_params import EpochParams, FormationParams, Mirror, TripletParams
lazy from cbench.reporting.comparison import Comparison, compare
lazy from cbench.reporting.publication import leaderboard, write_leaderboard
lazy from cbench.runner.external import store_ranking
lazy from cbench.runner.runner import Run, run
lazy from cbench.store.model_files import load_model
lazy from cbench.store.results import Result, load_results
lazy from cbench.video.clips import keyframes_of
lazy from cbench.video.cuts import Shot, shots
lazy from cbench.video.extraction import Extraction, extract

__all__ = [
    "CONCEPT_METRICS",
    "CbenchError",
    "Choice",
    "Comparison",
    "Context",
    "Dataset",
    "Detections",
    "Diagnosis",
    "EpochModel",
    "EpochParams",
    "Evaluator",
    "Extraction",
    "Feature",
    "Fitted",
    "Formation",
    "FormationParams",
    "Gram",
    "Items",
    "Kernel",
    "KeyFrame",
    "Labels",
    "Learner",
    "Match",
    "Mirror",
    "Model",
    "Need",
    "Neighbour",
    "Nystrom",
    "Params",
    "Points",
    "Pool",
    "Range",
    "Ranks",
    "Reproduction",
    "Result",
    "Run",
    "Scores",
    "Shot",
    "Similarity",
    "Split",
    "State",
    "Sweep",
    "Task",
    "Top",
    "Training",
    "TripletNetwork",
    "TripletParams",
    "TripletSampler",
    "Triplets",
    "any_case",
    "check_data",
    "compare",
    "diagnose",
    "distances",
    "extract",
    "fit",
    "from_log",
    "hookimpl",
    "import_feature",
    "inner",
    "keyframes_of",
    "leaderboard",
    "load_model",
    "load_results",
    "load_task",
    "new_plugin",
    "pixels",
    "predict",
    "read_features",
    "read_lists",
    "read_splits",
    "reproduce",
    "run",
    "run_paper",
    "score",
    "score_rankings",
    "search",
    "shots",
    "similar",
    "store_ranking",
    "sweep",
    "tune",
    "write_leaderboard",
]
