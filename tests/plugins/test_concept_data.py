"""The loaders of the `labelled`, `arff` and `trecvid` datasets."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import cbench
from cbench_concepts import trecvid
from tests.support.shots import write_trecvid


def summarise_labels(task):
    """Return, by split and shot, the present concepts and then the unknown ones with a `?`."""
    concepts = np.array(task.labels.concepts)
    summaries = {
        shot_id: " ".join([*concepts[labels == 1], *(concepts[labels < 0] + "?")])
        for shot_id, labels in zip(task.labels.ids, task.labels.shots, strict=True)
    }
    ids_by_split = {"train": task.train}
    ids_by_split |= {name: split.queries for name, split in task.splits.items()}
    return {
        name: {shot_id: summaries[shot_id] for shot_id in shot_ids}
        for name, shot_ids in ids_by_split.items()
    }


class TestLabelled:
    LABELS_CSV = (
        "file,split,concepts\nx/a.1.jpg,train,sky|sun\nx/b.jpg,train,sky\nx/007.png,test,\n"
    )

    def load_task(self, labels_text):
        Path("x").mkdir(exist_ok=True)
        for filename in ("a.1.jpg", "b.jpg", "b.png", "007.png"):
            Path("x", filename).touch()
        Path("labels.csv").write_bytes(labels_text.encode())
        return cbench.load_task(".")

    @pytest.mark.parametrize(
        "transform",
        [
            lambda text: text,
            lambda text: "\ufeff" + text.replace(",", ";").replace("\n", ";;\r\n;;\r\n"),
            lambda text: text.replace(",", "\t"),
            lambda text: re.sub("[^,\n]+", r' "\g<0>"', text).replace("|", " | "),
            lambda text: "My labels\n\n" + text.replace("file,split", "File,SPLIT"),
            lambda text: text.replace("x/", "x\\").replace("train", "Train"),
            lambda text: text.replace("sky\n", "Sky|sky|\n").replace("test,", "test"),
            lambda text: re.sub("(?m)^(?=.)", "photo,", text),
            lambda text: text.replace("concepts", "concepts,note").replace(
                "sun", 'sun,"a\n""b"",\n"'
            ),
        ],
    )
    def test_formatting_variants_produce_same_labels(self, transform):
        expected_labels = {"train": {"a.1": "sky sun", "b": "sky"}, "test": {"007": ""}}
        assert summarise_labels(self.load_task(transform(self.LABELS_CSV))) == expected_labels

    @pytest.mark.parametrize(
        ("old_text", "new_text", "expected_message"),
        [
            ("b.jpg", "c.jpg", r"labels.csv, line 3: x/c.jpg is missing"),
            ("007.png", "b.png", "line 4: duplicate id 'b', first used at .*line 3"),
            ("test", "tset", "line 4: invalid split 'tset'"),
            ("test", "train", "needs rows of the split train, and of val or test"),
            ("sky|sun", "sky,sun", "line 2 has more cells than the header"),
            ("sky|sun", '"sky, sun"', "line 2: .* is not a single concept name"),
            ("sky|sun", "\"['sky', 'sun']\"", "line 2: .* is not a single concept name"),
            ("test,", "test,nan", "line 4: 'nan' is not a single concept name"),
            ("sky|sun", "sky sun", "line 2: 'sky sun' is not a single concept name"),
            ("concepts", "tags", "has no header"),
            ("concepts", "concepts,shot_id", "rename the column 'shot_id' to 'shot'"),
        ],
    )
    def test_invalid_table_error_names_cause(self, old_text, new_text, expected_message):
        with pytest.raises(cbench.CbenchError, match=expected_message):
            self.load_task(self.LABELS_CSV.replace(old_text, new_text))

    def test_shot_in_two_splits_is_rejected(self):
        with pytest.raises(cbench.CbenchError, match=r"line 3: the shot 's' .*conflicts.*line 2"):
            self.load_task("file,split,concepts,shot\nx/b.jpg,train,a,s\nx/b.png,test,a,s\n")

    def test_null_marker_is_rejected_as_shot_id(self):
        with pytest.raises(cbench.CbenchError, match="line 2: 'NA' is not a shot id"):
            self.load_task("file,split,concepts,shot\nx/b.jpg,train,a,NA\n")

    def test_ambiguous_concept_name_is_accepted_if_declared(self):
        Path("concepts.csv").write_text("concept,role\nsky sun,\n")
        task = self.load_task(self.LABELS_CSV.replace("|", " "))
        assert task.labels.concepts == ("sky", "sky sun")

    def test_roles_are_case_insensitive_and_validated(self):
        Path("concepts.csv").write_text("Concept;Role\nSKY;Background\nsun;\nmoon;foreground\n")
        assert self.load_task(self.LABELS_CSV).labels.roles == {"sky": "background"}
        Path("concepts.csv").write_text("concept,role\nsky,back\n")
        with pytest.raises(cbench.CbenchError, match="line 2: invalid role 'back'"):
            self.load_task(self.LABELS_CSV)

    def test_shot_combines_keyframes_and_vectors_of_its_files(self, shots, labelled_directory):
        task = cbench.load_task(labelled_directory)
        for shot_id, label_matrix in shots.label_matrices.items():
            assert len(task.keyframes[shot_id]) == len(label_matrix)
            vectors = task.features["visual"].read(shot_id)
            np.testing.assert_array_equal(vectors, shots.compute_vectors(shot_id))
        shutil.rmtree(labelled_directory / "images")
        assert cbench.load_task(labelled_directory).keyframes is None

    def test_val_and_test_both_rank_training_shots(self, shots, tmp_path):
        shots.label_matrices |= {
            f"val{index}": shots.label_matrices[f"train{index}"] for index in range(9)
        }
        options = {
            "data": shots.write_directory(tmp_path / "three_splits"),
            "params": {"detector": "prior"},
        }
        val_result = cbench.run("rif", **options).result
        test_result = cbench.run("rif", fit_on="train+val", **options).result
        assert (val_result.split, val_result.candidates) == ("val", 40)
        assert (test_result.split, test_result.candidates) == ("test", 40)
        assert val_result.links != test_result.links


class TestArff:
    HEADER = """% a comment
@RELATION 'set: one'
@attribute name string
@attribute 'mean, red' NUMERIC
@ATTRIBUTE sky {0, 1}
@attribute terrain {sea,'dry land',air}
@attribute "a sun" {1,0}

@data
"""

    def load_task(self, train_rows):
        xml = '<labels xmlns="mulan"><label name="sky"><label name="a sun"/></label></labels>'
        Path("set.xml").write_text(xml)
        Path("set-train.arff").write_text(self.HEADER + train_rows)
        Path("set-test.arff").write_text(self.HEADER + "x,3,1,air,1\n")
        return cbench.load_task(".")

    def test_dense_sparse_quoted_and_missing_values_are_parsed(self):
        task = self.load_task("'it\\'s, x', 1.5 ,1,'dry land',0 % note\n{1 2, 2 ?}\n\n{}\n")
        train_labels = {"train-1": "sky", "train-2": "a sun sky?", "train-3": "a sun"}
        assert summarise_labels(task) == {"train": train_labels, "test": {"test-1": "a sun sky"}}
        vectors = [task.features["attributes"].read(shot_id).tolist() for shot_id in train_labels]
        assert vectors == [[1.5, 0, 1, 0], [2, 1, 0, 0], [0, 1, 0, 0]]

    @pytest.mark.parametrize(
        ("row", "expected_message"),
        [
            ("x,1,1,air", "has 4 value"),
            ("x,one,1,air,1", "invalid value 'one' for attribute 'mean, red'; expected a number"),
            ("x,1,2,air,1", "invalid value '2' for attribute 'sky'; expected one of"),
            ("x,?,1,air,1", "'mean, red' has no finite value"),
            ("{5 1}", "invalid index '5'; expected an integer from 0 to 4"),
        ],
    )
    def test_invalid_row_error_names_line_and_cause(self, row, expected_message):
        expected_pattern = f"set-train.arff, line 11:? {expected_message}"
        with pytest.raises(cbench.CbenchError, match=expected_pattern):
            self.load_task(f"x,1,1,air,1\n{row}\n")

    def test_mediamill_has_documented_size(self, find_real_data):
        task = cbench.load_task(find_real_data("mediamill"))
        assert task.labels.shots.shape == (2000, 101)
        assert task.features["attributes"].read("test-1")[[0, 1]].tolist() == [0.524522, 0.46054]


class TestTrecvid:
    @pytest.fixture
    def data_directory(self, tmp_path):
        labels_by_frame = {
            "shot2_1_NRKF_10": [0, 1],
            "shot2_1_NRKF_2": [1, 0],
            "shot2_1_RKF": [0, 0],
            "shot2_2": [-1, 1],
            "shot9_1_RKF": [1, 0],
            "shot10_1_RKF": [0, 1],
            "shot11_1_RKF": [1, 1],
        }
        image_path = tmp_path / "frame.jpg"
        image_path.touch()
        concepts = ["Boat-ship", "Sky"]
        return write_trecvid(tmp_path / "trecvid", labels_by_frame, concepts, image_path)

    def load_task(self, data_directory, **params):
        split_sizes = {"train_videos": 2, "test_videos": 1}
        return cbench.load_task(data_directory, params=split_sizes | params)

    def test_videos_are_split_in_numeric_order_and_frames_grouped_by_shot(self, data_directory):
        task = self.load_task(data_directory)
        assert summarise_labels(task) == {
            "train": {
                "shot2_1": "Boat_Ship Sky",
                "shot2_2": "Sky Boat_Ship?",
                "shot9_1": "Boat_Ship",
            },
            "test": {"shot10_1": "Sky"},
        }
        assert task.labels.roles == {"Boat_Ship": "foreground", "Sky": "background"}
        assert len(task.keyframes["shot2_1"]) == 2
        keyframes = self.load_task(data_directory, protocol="all").keyframes["shot2_1"]
        frame_names = [keyframe.content.stem for keyframe in keyframes]
        assert frame_names == ["shot2_1_RKF", "shot2_1_NRKF_2", "shot2_1_NRKF_10"]

    def test_two_column_votes_are_merged_and_conflicts_are_unknown(self, data_directory):
        (data_directory / "boat_ship.ann").write_text("shot9_1_RKF N\nshot2_2 P\n")
        train_labels = summarise_labels(self.load_task(data_directory, protocol="all"))["train"]
        assert train_labels["shot9_1"] == "Boat_Ship?"
        assert train_labels["shot2_2"] == "Boat_Ship Sky"

    def test_sample_has_configured_size(self, data_directory, monkeypatch):
        monkeypatch.setitem(trecvid.SAMPLE_SIZES, "train", 3)
        task = self.load_task(data_directory)
        assert sum(len(task.keyframes[shot_id]) for shot_id in task.train) == 3

    def test_sorted_concepts_match_ids_in_paper(self):
        id_by_concept = {name: number for number, name in enumerate(sorted(trecvid.ROLES), 1)}
        concepts = ["Building", "Car", "Outdoor", "Person", "Police_Security", "Sky", "Urban"]
        assert [id_by_concept[name] for name in concepts] == [4, 6, 21, 23, 24, 27, 32]
        assert len(id_by_concept) == 36

    @pytest.mark.parametrize(
        ("line", "expected_message"),
        [
            ("shot3_1_RKF P", "the key-frame shot3_1_RKF is missing"),
            ("shot2_2 yes", "'shot2_2 yes' is not an annotation"),
        ],
    )
    def test_invalid_annotation_error_names_line(self, data_directory, line, expected_message):
        (data_directory / "Car.ann").write_text(f"shot2_2 P\n{line}\n")
        with pytest.raises(cbench.CbenchError, match=f"Car.ann, line 2: {expected_message}"):
            self.load_task(data_directory)

    def test_train_video_count_without_test_videos_is_rejected(self, data_directory):
        with pytest.raises(cbench.CbenchError, match="train_videos=90 leaves no test video"):
            cbench.load_task(data_directory)
