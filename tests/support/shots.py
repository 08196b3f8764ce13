"""Small synthetic sets of labelled shots, in memory and on disk."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

import cbench
from tests.support.catalogue import Plugin

CONCEPTS = ("boat", "car", "sky", "water")
CONCEPT_FREQUENCIES = (0.15, 0.25, 0.6, 0.3)


@dataclass
class Shots:
    """A concept dataset.

    Attributes:
        label_matrices: The (key-frames, concepts) labels of each shot. An id starts with its split.
        concepts: The concept names.
    """

    label_matrices: dict
    concepts: tuple = CONCEPTS

    @classmethod
    def create_random(cls, train_count=40, test_count=15, unknown_fraction=0.0, seed=0):
        """Create training and test shots, in which `unknown_fraction` of the labels are −1."""
        rng = np.random.default_rng(seed)
        shot_ids = [f"train{index}" for index in range(train_count)]
        shot_ids += [f"test{index}" for index in range(test_count)]
        label_matrices = {}
        for shot_id in shot_ids:
            rows = np.tile(rng.random(4) < CONCEPT_FREQUENCIES, (rng.integers(1, 4), 1))
            label_matrices[shot_id] = np.where(rng.random(rows.shape) < unknown_fraction, -1, rows)
        return cls(label_matrices)

    def get_ids(self, split):
        """Return the sorted shot ids of `split`."""
        return sorted(shot_id for shot_id in self.label_matrices if shot_id.startswith(split))

    def compute_vectors(self, shot_id):
        """Return the labels of each key-frame of `shot_id`, with noise added."""
        labels = self.label_matrices[shot_id]
        noise = np.random.default_rng(list(shot_id.encode())).normal(size=labels.shape)
        return labels.clip(0) + 0.1 * noise

    def write_directory(self, directory):
        """Write the `labelled` layout. Each concept sets the brightness of an image quadrant."""
        (directory / "images").mkdir(parents=True, exist_ok=True)
        (directory / "features").mkdir(exist_ok=True)
        rows = ["file,split,concepts,shot"]
        vectors = {}
        for shot_id, label_matrix in self.label_matrices.items():
            split = shot_id.rstrip("0123456789")
            for index, vector in enumerate(self.compute_vectors(shot_id)):
                pixels = np.kron((60 + 120 * vector).reshape(2, 2), np.ones((16, 16)))
                pixels[::4] = 0
                file_name = f"images/{shot_id}.{index}.png"
                Image.fromarray(pixels.astype("u1")).save(directory / file_name)
                concept_names = "|".join(np.array(self.concepts)[label_matrix[index] == 1])
                rows.append(f"{file_name},{split},{concept_names},{shot_id}")
                vectors[f"{shot_id}.{index}"] = vector
        (directory / "labels.csv").write_text("\n".join(rows) + "\n")
        (directory / "features" / "ids.txt").write_text("\n".join(vectors))
        np.save(directory / "features" / "visual.npy", np.stack(list(vectors.values())))
        return directory

    def build_task(self):
        """Return a task in which the test shots query the training shots."""
        train_ids = self.get_ids("train")
        labels = cbench.Labels.of(self.concepts, self.label_matrices)
        splits = {"test": cbench.Split(self.get_ids("test"), train_ids)}
        features = {"visual": cbench.Feature(self.compute_vectors)}
        return cbench.Task("shots", features, train_ids, None, splits, labels=labels)

    def run_learner(self, learner, *plugins, **options):
        """Call `cbench.run` on the task in memory, which unlike a file can have unknown labels."""
        task = self.build_task()
        metrics = cbench.CONCEPT_METRICS
        dataset = cbench.Dataset("shots", lambda *_: task, needs_data=False, metrics=metrics)
        return cbench.run(learner, dataset="shots", plugins=[Plugin(dataset), *plugins], **options)

    def get_label(self, shot_id, concept_index):
        """Return whether `shot_id` has the concept at `concept_index`, or None if unknown."""
        labels = self.label_matrices[shot_id][:, concept_index].tolist()
        if 1 in labels:
            return True
        return None if -1 in labels else False

    def compute_gain(self, query_id, candidate_id):
        """Return the number of concepts that two shots share, or None if that is unknown."""
        pairs = [
            (self.get_label(query_id, index), self.get_label(candidate_id, index))
            for index in range(len(self.concepts))
        ]
        is_unknown = any(None in pair and False not in pair for pair in pairs)
        return None if is_unknown else pairs.count((True, True))


def write_trecvid(directory, labels_by_keyframe, concepts, image_path):
    """Write TRECVID's layout. Each key-frame, such as shot1_2_RKF, is a symlink to `image_path`."""
    (directory / "annotations").mkdir(parents=True)
    paths = {name: f"TRECVID2007_{name[4:].split('_')[0]}/{name}" for name in labels_by_keyframe}
    for path in paths.values():
        (directory / path).parent.mkdir(exist_ok=True)
        (directory / f"{path}.jpg").symlink_to(image_path)
    for column, concept in enumerate(concepts):
        lines = (
            f"tool group {concept} BG_1.mpg {paths[name]} {'NPS'[labels[column]]}\n"
            for name, labels in labels_by_keyframe.items()
        )
        (directory / "annotations" / f"{concept}.ann").write_text("".join(lines))
    return directory
