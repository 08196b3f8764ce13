"""The conformance checks of `cbench.testing`, applied to every first-party component."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cbench
from cbench import testing
from cbench.registry.plugin_registry import Registry
from tests.support.shots import write_trecvid

FAST_PARAMS = {"epochs": 1, "triplets": 500, "hidden": 8, "size": 32}
FAST_PARAMS_BY_LEARNER = {"ensemble": {"epochs": 1, "triplets": 500}, "rif": {"epochs": 1}}


@pytest.fixture(autouse=True)
def _use_single_thread():
    """Limit torch to one thread, because synchronisation dominates on such small inputs."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def parametrize_components(component_type):
    """Return a mark that runs a test for each first-party component of `component_type`."""
    components = [
        registration.component
        for registration in Registry().get_registrations(component_type)
        if "(cbench-video " in registration.plugin_label
    ]
    return pytest.mark.parametrize("component", components, ids=lambda component: component.name)


def write_arff_dataset():
    """Write a minimal ARFF dataset, and return the options that load it."""
    Path("arff").mkdir()
    header = "@relation r\n@attribute x numeric\n@attribute sky {0,1}\n@data\n"
    Path("arff/r-train.arff").write_text(f"{header}1,1\n2,1\n3,0\n")
    Path("arff/r-test.arff").write_text(f"{header}4,1\n")
    Path("arff/r.xml").write_text('<labels><label name="sky"/></labels>')
    return {"data": "arff"}


def write_trecvid_dataset():
    """Write a minimal TRECVID dataset, and return the options that load it."""
    image_path = Path("frame.jpg").resolve()
    Image.fromarray(np.eye(16, dtype="u1") * 200).save(image_path)
    labels_by_frame = {
        f"shot{video}_{shot}_RKF": [shot % 2] for video in (1, 2) for shot in (1, 2, 3)
    }
    data_directory = write_trecvid(Path("trecvid"), labels_by_frame, ["Sky"], image_path)
    params = {"protocol": "all", "train_videos": 1, "test_videos": 1}
    return {"data": data_directory, "params": params}


@parametrize_components(cbench.Learner)
def test_learner_passes_conformance_checks(component):
    parameter_names = component.params.model_fields
    params = {key: value for key, value in FAST_PARAMS.items() if key in parameter_names}
    testing.check_learner(component.name, params=FAST_PARAMS_BY_LEARNER.get(component.name, params))


@parametrize_components(cbench.Similarity)
def test_kernel_passes_conformance_checks(component):
    testing.check_kernel(component.name)


@parametrize_components(cbench.Evaluator)
def test_metric_passes_conformance_checks(component):
    testing.check_metric(component.name)


@parametrize_components(cbench.Dataset)
def test_dataset_passes_conformance_checks(component, catalogue, shots):
    option_factories = {
        "arff": write_arff_dataset,
        "cbvrp-movies": lambda: {
            "data": catalogue.write_directory(Path("track_2_movies"), per_video=True)
        },
        "cbvrp-shows": lambda: {
            "data": catalogue.write_directory(Path("track_1_shows"), per_video=True)
        },
        "demo": lambda: {"params": {"train": 50, "val": 10, "test": 10}},
        "demo-concepts": lambda: {"params": {"train": 20, "test": 10}},
        "folder": lambda: {"data": catalogue.write_directory(Path("catalogue"))},
        "labelled": lambda: {"data": shots.write_directory(Path("labelled"))},
        "trecvid": write_trecvid_dataset,
    }
    testing.check_dataset(component.name, **option_factories[component.name]())
