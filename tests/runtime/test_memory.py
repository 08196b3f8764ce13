import subprocess
import sys

import psutil
import pytest

import cbench
from cbench.runtime import memory
from tests.support.catalogue import Catalogue, Plugin


@pytest.mark.parametrize(
    ("controller", "limit_name", "usage_name", "key_prefix", "unlimited_value"),
    [
        ("", "memory.max", "memory.current", "", "max"),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", 2**63),
    ],
    ids=["cgroup-v2", "cgroup-v1"],
)
def test_parent_cgroup_limit_bounds_free_memory(
    tmp_path, monkeypatch, controller, limit_name, usage_name, key_prefix, unlimited_value
):
    for cgroup, limit_bytes in {"jobs/one": unlimited_value, "jobs": 1000}.items():
        directory = tmp_path / controller / cgroup
        directory.mkdir(parents=True, exist_ok=True)
        (directory / limit_name).write_text(f"{limit_bytes}\n")
        (directory / usage_name).write_text("700\n")
        stat_text = f"{key_prefix}inactive_file 20\n{key_prefix}active_file 3\n"
        (directory / "memory.stat").write_text(stat_text)
    (tmp_path / "membership").write_text(f"2:cpu:/\n0:{controller}:/jobs/one\n")
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    assert memory.get_free_memory() == 1000 - 700 + 20 + 3


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems do not enforce these limits.")
@pytest.mark.parametrize("resource_name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_process_limit_bounds_free_memory(resource_name):
    script = f"""
import resource
from cbench.runtime.memory import get_free_memory
resource.setrlimit(resource.{resource_name}, (10**9, 10**9))
print(get_free_memory())
"""
    assert 0 < int(subprocess.check_output([sys.executable, "-c", script])) < 10**9


@pytest.mark.parametrize("learner", ["omks", "ridge", "listwise", "ensemble"])
def test_run_exceeding_free_memory_is_rejected_with_estimate(
    run_learner, tmp_path, monkeypatch, learner
):
    memory_status = psutil.virtual_memory()._replace(available=2 * 10**6)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory_status)
    data_directory = Catalogue.create_clustered((400, 5, 5)).write_directory(tmp_path / "large")
    with pytest.raises(cbench.CbenchError, match=r"405 candidates needs about .* fewer landmarks"):
        run_learner(learner, data=data_directory)


def test_memory_is_checked_before_fitting(run_learner):
    class OversizedModel(cbench.Model):
        def footprint(self, train, candidates):
            return 10**15 * candidates

        def fit(self, training):
            pytest.fail("fit was called")

        def score(self, queries, candidates):
            pytest.fail("score was called")

    with pytest.raises(cbench.CbenchError, match=r"needs about 80000000\.0 GB"):
        run_learner("oversized", Plugin(cbench.Learner("oversized", OversizedModel, needs=())))
