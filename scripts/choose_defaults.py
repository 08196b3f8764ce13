"""Compares OMKS settings by cross-validation on the training split. No other split is scored.

    python scripts/choose_defaults.py DATA_DIRECTORY...

Each fold of the training items is held out in turn, and ranked against all training items.
"""

import math
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import cbench
from cbench_omks.model import TRIPLETS_PER_ITEM

FOLD_COUNT = 4
METRIC_NAMES = ("recall@100", "recall@100:new")
# `triplets_per_item` and `hedge_rate` determine the two defaults that depend on the data's size.
SETTINGS: list[tuple[str, dict[str, Any]]] = [
    ("rbf", {}),
    *(("rbf", {"scale": scale}) for scale in (0.25, 0.3, 0.45, 0.6)),
    *(("rbf", {"C": max_step}) for max_step in (0.02, 0.1, 1)),
    *(("rbf", {"triplets_per_item": triplet_count}) for triplet_count in (300, 3000)),
    *(("rbf", {"mirror": mirror}) for mirror in ("none", "list")),
    ("softmax", {}),
    ("cosine", {}),
    *(("rbf+cosine", {"hedge_rate": hedge_rate}) for hedge_rate in (0, 10, 100)),
]


class FoldPlugin:
    """A plugin whose dataset evaluates one fold of another dataset's training items."""

    def __init__(self, task: cbench.Task, fold_index: int) -> None:
        item_ids = sorted(task.train)
        train_ids = set(item_ids)
        held_out_ids = item_ids[fold_index::FOLD_COUNT]
        relevance = task.relevance or {}
        val_relevance = {
            query_id: train_ids.intersection(relevance.get(query_id, ()))
            for query_id in held_out_ids
        }
        splits = {"val": cbench.Split(held_out_ids, item_ids, val_relevance)}
        self.task = replace(task, train=sorted(train_ids.difference(held_out_ids)), splits=splits)

    @cbench.hookimpl
    def cbench_datasets(self) -> list[cbench.Dataset]:
        return [cbench.Dataset("fold", lambda data, params: self.task, needs_data=False)]

    def evaluate_setting(self, kernel: str, setting: dict[str, Any]) -> dict[str, float]:
        """Return the metrics of OMKS with `kernel` and one entry of `SETTINGS`."""
        params = dict(setting)
        if "triplets_per_item" in params or "hedge_rate" in params:
            triplets_per_item = params.pop("triplets_per_item", TRIPLETS_PER_ITEM)
            params["triplets"] = triplets_per_item * len(self.task.train)
        if "hedge_rate" in params:
            params["beta"] = math.exp(-params.pop("hedge_rate") / params["triplets"])
        with tempfile.TemporaryDirectory() as results_directory:
            options: dict[str, Any] = {
                "params": params,
                "results": results_directory,
                "plugins": [self],
            }
            return cbench.run("omks", kernel=kernel, dataset="fold", **options).metrics


def main(data_directories: list[Path]) -> None:
    """Print a row for each setting, with the mean metrics on each of `data_directories`."""
    tasks = map(cbench.load_task, data_directories)
    folds_by_task = [[FoldPlugin(task, index) for index in range(FOLD_COUNT)] for task in tasks]
    headers = (f"{path.name} {metric}" for path in data_directories for metric in METRIC_NAMES)
    print("kernel", "setting", *headers, sep=" | ")
    for kernel, setting in SETTINGS:
        cells = []
        for folds in folds_by_task:
            fold_metrics = [fold.evaluate_setting(kernel, setting) for fold in folds]
            cells += [
                f"{fmean(values[name] for values in fold_metrics):.4f}" for name in METRIC_NAMES
            ]
        print(kernel, setting or "defaults", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
