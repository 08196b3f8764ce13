"""Small synthetic catalogues, in memory and on disk, and plugins that register components."""

from dataclasses import dataclass

import numpy as np

import cbench
from cbench.models.members import create_context
from cbench.registry.plugin_registry import Registry
from cbench.runner.config import RunConfig
from cbench.runner.plan import resolve_config

CLUSTER_COUNT = 5
SPLIT_NAMES = ("train", "val", "test")


@dataclass
class Catalogue:
    """A dataset with relevance lists.

    Attributes:
        splits: The item ids of each split.
        lists: For each split, the relevant ids of each query.
        features: For each feature, the array of each item.
    """

    splits: dict
    lists: dict
    features: dict

    @classmethod
    def create_clustered(cls, split_sizes=(60, 20, 20), dimension_count=12, seed=0):
        """Create clustered items, each related to same-cluster items of its split or earlier."""
        rng = np.random.default_rng(seed)
        end_rows = np.cumsum(split_sizes).tolist()
        ids = [f"v{row:03}" for row in range(end_rows[-1])]
        clusters = np.arange(len(ids)) % CLUSTER_COUNT
        centres = rng.normal(size=(CLUSTER_COUNT, dimension_count))
        vectors = centres[clusters] + rng.normal(size=(len(ids), dimension_count))
        splits = {}
        lists = {}
        for name, start, end in zip(SPLIT_NAMES, [0, *end_rows], end_rows, strict=False):
            splits[name] = ids[start:end]
            lists[name] = {
                ids[query_row]: [
                    ids[item_row]
                    for item_row in rng.permutation(end)
                    if clusters[item_row] == clusters[query_row]
                    and item_row != query_row
                    and rng.random() < 0.6
                ]
                for query_row in range(start, end)
            }
        return cls(splits, lists, {"visual": dict(zip(ids, vectors.astype("f4"), strict=True))})

    def add_frames(self):
        """Add the feature `frames`: 1 to 12 noisy copies of each vector's first 6 dimensions."""
        rng = np.random.default_rng(0)
        self.features["frames"] = {
            item_id: vector[:6] + rng.standard_normal((rng.integers(1, 13), 6), np.float32)
            for item_id, vector in self.features["visual"].items()
        }
        return self

    def write_directory(self, directory, per_video=False):
        """Write the `folder` layout into `directory`, and return that path."""
        (directory / "split").mkdir(parents=True, exist_ok=True)
        for name, ids in self.splits.items():
            (directory / "split" / f"{name}.csv").write_text(
                "".join(f"{item_id}\n" for item_id in ids)
            )
        for name, lists in self.lists.items():
            csv_text = "".join(f"{query_id},{','.join(ids)}\n" for query_id, ids in lists.items())
            (directory / f"relevance_{name}.csv").write_text(csv_text)
        for name, arrays in self.features.items():
            if per_video or next(iter(arrays.values())).ndim == 2:
                for item_id, array in arrays.items():
                    (directory / "feature" / item_id).mkdir(parents=True, exist_ok=True)
                    np.save(directory / "feature" / item_id / f"{item_id}-{name}.npy", array)
            else:
                (directory / "features").mkdir(exist_ok=True)
                (directory / "features" / "ids.txt").write_text("\n".join(arrays) + "\n")
                np.save(directory / "features" / f"{name}.npy", np.stack(list(arrays.values())))
        return directory

    def build_items(self, *split_names):
        """Return the items of the named splits."""
        ids = [item_id for name in split_names for item_id in self.splits[name]]
        features = {name: cbench.Feature(arrays.get) for name, arrays in self.features.items()}
        return cbench.Items.of(ids, features)

    def build_training(self):
        """Return the training items with their links."""
        row_by_id = {item_id: row for row, item_id in enumerate(self.splits["train"])}
        links = sorted(
            (row_by_id[query_id], row_by_id[item_id])
            for query_id, ids in self.lists["train"].items()
            for item_id in ids
        )
        return cbench.Training(self.build_items("train"), np.array(links))


class Plugin:
    """A plugin object that registers `components`."""

    def __init__(self, *components):
        self.components = components

    def _select_components(self, component_type):
        return [component for component in self.components if isinstance(component, component_type)]

    @cbench.hookimpl
    def cbench_datasets(self):
        return self._select_components(cbench.Dataset)

    @cbench.hookimpl
    def cbench_similarities(self):
        return self._select_components(cbench.Similarity)

    @cbench.hookimpl
    def cbench_learners(self):
        return self._select_components(cbench.Learner)

    @cbench.hookimpl
    def cbench_evaluators(self):
        return self._select_components(cbench.Evaluator)


def create_scoring_plugin(compute_scores, name="custom"):
    """Return a plugin whose learner returns `compute_scores(query_ids, candidate_ids)`."""

    class CustomModel(cbench.Model):
        def score(self, queries, candidates):
            return compute_scores(queries.ids, candidates.ids)

    return Plugin(cbench.Learner(name, CustomModel, needs=()))


def create_model(learner, kernel=None, **params):
    """Return an unfitted model on the CPU, built as a run builds it."""
    spec = resolve_config(RunConfig(learner, kernel, params=params), Registry()).learner_spec
    return spec.learner.load_target()(create_context(spec, 0, "cpu", "torch"))
