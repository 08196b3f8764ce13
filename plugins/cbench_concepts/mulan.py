"""The `arff` dataset, in Mulan's layout: `*-train.arff`, `*-test.arff` and an XML label list."""

import logging
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from cbench import CbenchError, Feature, Params, Task
from cbench_concepts.arff import ArffFile
from cbench_concepts.concept_task import build_concept_task
from cbench_concepts.roles import read_roles

logger = logging.getLogger("cbench")


def load_task(data_directory: Path, params: Params) -> Task:
    """Load a dataset in Mulan's layout.

    Args:
        data_directory: The directory of the two ARFF files and the XML file.
        params: The dataset's parameters, of which there are none.

    Returns:
        A task with one shot per row, and the non-label attributes as its feature.

    Raises:
        CbenchError: If a file is missing or malformed, or the two ARFF files are inconsistent.
    """
    label_names = _read_label_names(_find_single_file(data_directory, ".xml"))
    train_file = ArffFile.from_path(_find_single_file(data_directory, "train.arff"))
    test_file = ArffFile.from_path(_find_single_file(data_directory, "test.arff"))
    if train_file.attributes != test_file.attributes:
        raise CbenchError(
            f"{train_file.path} and {test_file.path} declare different attributes. "
            "Declare the same attributes in both."
        )
    text_names = [attribute.name for attribute in train_file.attributes if attribute.kind == "text"]
    if text_names:
        logger.info("The attributes %s are text, and are not used.", ", ".join(text_names))
    labels_by_split = {}
    vectors: dict[str, NDArray[np.float64]] = {}
    for split, arff_file in (("train", train_file), ("test", test_file)):
        shot_ids = [f"{split}-{row_number}" for row_number in range(1, len(arff_file.table) + 1)]
        label_matrix = _build_label_matrix(arff_file, label_names)
        feature_matrix = _build_feature_matrix(arff_file, set(label_names))
        labels_by_split[split] = dict(zip(shot_ids, label_matrix, strict=True))
        vectors.update(zip(shot_ids, feature_matrix, strict=True))
    return build_concept_task(
        data_directory.resolve().name,
        label_names,
        labels_by_split,
        read_roles(data_directory, label_names),
        features={"attributes": Feature(vectors.__getitem__)},
    )


def _find_single_file(data_directory: Path, suffix: str) -> Path:
    """Return the only non-hidden file in `data_directory` whose name ends in `suffix`."""
    paths = [path for path in data_directory.glob("[!.]*") if path.name.lower().endswith(suffix)]
    if len(paths) != 1:
        raise CbenchError(
            f"{data_directory} has {len(paths)} files that end in {suffix}; expected exactly one."
        )
    return paths[0]


def _read_label_names(path: Path) -> list[str]:
    """Return the distinct label names in the XML file `path`, in document order."""
    try:
        names = [label.get("name", "") for label in ElementTree.parse(path).iterfind(".//{*}label")]
    except OSError as error:
        raise CbenchError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise CbenchError(f"{path} is not valid XML: {error}. Fix the file.") from None
    if not names:
        raise CbenchError(f'{path} declares no label. Write <label name="..."/> for each label.')
    return list(dict.fromkeys(names))


def _build_label_matrix(arff_file: ArffFile, label_names: list[str]) -> NDArray[np.int8]:
    """Return the (rows, labels) matrix of `label_names` in `arff_file`, with −1 where missing."""
    column_by_name = {
        attribute.name: column for column, attribute in enumerate(arff_file.attributes)
    }
    label_matrix = np.full((len(arff_file.table), len(label_names)), -1, np.int8)
    for label_column, name in zip(label_matrix.T, label_names, strict=True):
        if name not in column_by_name:
            raise CbenchError(
                f"{arff_file.path} has no attribute for the label {name!r}. Fix the XML file."
            )
        column = column_by_name[name]
        nominal_values = arff_file.attributes[column].nominal_values
        known_mask = ~np.isnan(arff_file.table[:, column])
        known_values = arff_file.table[known_mask, column]
        if set(nominal_values) - {"0", "1"} or not np.isin(known_values, (0, 1)).all():
            actual_values = list(nominal_values) or np.unique(known_values).tolist()
            raise CbenchError(
                f"{arff_file.path}: the label {name!r} has the values {actual_values[:10]}; "
                "expected only 0 and 1."
            )
        # The table stores indices into the declaration, which may be {1,0}.
        label_by_index = np.array(nominal_values or (0, 1), np.int8)
        label_column[known_mask] = label_by_index[known_values.astype(int)]
    return label_matrix


def _build_feature_matrix(arff_file: ArffFile, label_names: set[str]) -> NDArray[np.float64]:
    """Return the (rows, dimensions) matrix of the attributes that are neither labels nor text.

    A nominal attribute with more than two values is one-hot encoded.
    """
    column_blocks = []
    for attribute, values in zip(arff_file.attributes, arff_file.table.T, strict=True):
        if attribute.name in label_names or attribute.kind == "text":
            continue
        finite_mask = np.isfinite(values)
        if not finite_mask.all():
            raise CbenchError(
                f"{arff_file.path}, line {arff_file.line_numbers[finite_mask.argmin()]}: "
                f"{attribute.name!r} has no finite value. Add one, or remove the row."
            )
        category_count = len(attribute.nominal_values)
        if category_count > 2:
            column_blocks.append(values[:, None] == np.arange(category_count))
        else:
            column_blocks.append(values[:, None])
    if not column_blocks:
        raise CbenchError(f"{arff_file.path} has only labels. Add attributes to use as features.")
    return np.hstack(column_blocks, dtype=np.float64)
