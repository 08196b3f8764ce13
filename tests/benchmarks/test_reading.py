"""Benchmarks reading synthetic splits and relevance lists, at 1 and 10 times the paper's size."""

import numpy as np
import pytest

import cbench
from tests.support.catalogue import Catalogue


@pytest.mark.parametrize(
    ("split_sizes", "max_seconds"), [((4500, 1200, 4500), 0.2), ((45_000, 45_000, 10_000), 2)]
)
def test_splits_and_lists_load_within_time_limit(benchmark, tmp_path, split_sizes, max_seconds):
    rng = np.random.default_rng(0)
    item_ids = np.arange(sum(split_sizes)).astype(str)
    train_ids, val_ids, test_ids = np.split(item_ids, np.cumsum(split_sizes)[:2])
    splits = {"train": train_ids.tolist(), "val": val_ids.tolist(), "test": test_ids.tolist()}
    relevance = {}
    for split_name in ("train", "val"):
        relevance[split_name] = {
            query_id: rng.choice(item_ids, 30, replace=False).tolist()
            for query_id in splits[split_name]
        }
    features = {"x": dict.fromkeys(item_ids.tolist(), np.ones(2))}
    data_directory = Catalogue(splits, relevance, features).write_directory(tmp_path / "data")
    task = benchmark.pedantic(cbench.load_task, (data_directory,), rounds=3)
    seconds = benchmark.stats["min"]
    print(f"\n{len(train_ids) + len(val_ids):,} lists of 30 ids: {seconds:.2f} s")
    assert task.relevance == relevance["train"]
    assert task.splits["val"].relevance == relevance["val"]
    assert seconds < max_seconds
