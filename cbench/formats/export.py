"""Writes a run's ranking and truth for other tools, in the TREC and the CBVRP formats."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from cbench.data.ground_truth import GroundTruth
from cbench.errors import CbenchError
from cbench.formats import export_manifest
from cbench.formats.dataset_paths import QRELS_NAME, RANKING_NAME, RELEVANCE_NAME, RUN_NAME
from cbench.formats.formula_escaping import escape_formula, report_formula_ids
from cbench.formats.pairs import encode_trec_id, encode_trec_topic
from cbench.formats.text import open_binary, open_text
from cbench.runtime.output_paths import validate_output_directory, validate_output_file

RANKING_FILES = (RUN_NAME, RANKING_NAME)
TRUTH_FILES = (QRELS_NAME, RELEVANCE_NAME)
RUN_TAG = "cbench"

ItemGetter = Callable[[str], Sequence[str]]


def validate_export_directory(
    directory: Path, inputs: Sequence[object], include_truth: bool
) -> None:
    """Check that an export to `directory` would replace only files of an earlier export.

    Args:
        directory: The value of `--export`.
        inputs: The files and directories that the run reads.
        include_truth: Whether the truth files will be written too.

    Raises:
        CbenchError: A file is not writable, or was not written by cbench.
    """
    names = RANKING_FILES + TRUTH_FILES if include_truth else RANKING_FILES
    manifest_path = directory / export_manifest.MANIFEST_NAME
    validate_output_directory(directory, "--export", inputs=inputs, replaced_files=[manifest_path])
    # `write_export` compares the truth files of an unrecorded export with the new truth.
    if not _is_unrecorded_export(directory):
        export_manifest.validate_replaceable_files(directory, names)
    for name in names:
        validate_output_file(
            directory / name, "--export", inputs=inputs, is_previous_output=lambda path: True
        )


def iter_list_rows(queries: Iterable[str], get_items: ItemGetter) -> Iterator[bytes]:
    """Yield the CSV row `query,*get_items(query)` for each of `queries`, with formulas escaped."""
    escape_id = cache(escape_formula)
    for query in queries:
        yield _format_csv([map(escape_id, [query, *get_items(query)])])


def write_export(
    directory: Path, queries: Sequence[str], get_ranking: ItemGetter, truth: GroundTruth
) -> None:
    """Write an export, which replaces any earlier one.

    Args:
        directory: The value of `--export`.
        queries: The queries, in the order of the files.
        get_ranking: Returns a query's ranked items, best first.
        truth: The truth of the split. If it is withheld, only the rankings are written.

    Raises:
        CbenchError: A file is not writable, or was not written by cbench.
    """
    report_formula_ids([*queries, *truth.candidates])
    contents = {
        RUN_NAME: _iter_run_lines((query, get_ranking(query)) for query in queries),
        RANKING_NAME: iter_list_rows(queries, get_ranking),
    }
    if not truth.is_withheld:
        is_graded = any(set(truth.get_grades(query).values()) - {1} for query in queries)
        iter_relevance = _iter_graded_rows if is_graded else _iter_relevance_lists
        contents[QRELS_NAME] = _iter_qrels_lines(queries, truth)
        contents[RELEVANCE_NAME] = iter_relevance(queries, truth)
    obsolete_names = TRUTH_FILES if truth.is_withheld else ()
    verified_names = _find_verified_files(directory, queries, truth)
    export_manifest.replace_files(directory, contents, obsolete_names, verified_names)


def _format_csv(rows: Iterable[Iterable[object]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue().encode()


def _iter_run_lines(rankings: Iterable[tuple[str, Sequence[str]]]) -> Iterator[bytes]:
    encode_id = cache(encode_trec_id)
    for query, items in rankings:
        topic = encode_trec_topic(query)
        # The scores are distinct, so that the order is independent of a tool's tie-breaking.
        lines = (
            f"{topic} Q0 {encode_id(item)} {index + 1} {len(items) - index} {RUN_TAG}\n"
            for index, item in enumerate(items)
        )
        yield "".join(lines).encode()


def _iter_qrels_lines(queries: Iterable[str], truth: GroundTruth) -> Iterator[bytes]:
    encode_id = cache(encode_trec_id)
    for query in queries:
        topic = encode_trec_topic(query)
        grades = sorted(truth.get_grades(query).items())
        yield "".join(f"{topic} 0 {encode_id(item)} {grade}\n" for item, grade in grades).encode()


def _iter_relevance_lists(queries: Iterable[str], truth: GroundTruth) -> Iterator[bytes]:
    return iter_list_rows(queries, lambda query: sorted(truth.get_relevant_ids(query)))


def _iter_graded_rows(queries: Iterable[str], truth: GroundTruth) -> Iterator[bytes]:
    escape_id = cache(escape_formula)
    yield b"query,item,grade\n"
    for query in queries:
        grades = sorted(truth.get_grades(query).items())
        yield _format_csv((escape_id(query), escape_id(item), grade) for item, grade in grades)


def _has_content(path: Path, chunks: Iterable[bytes]) -> bool:
    """Return whether `path` is a file that consists of exactly `chunks`."""
    if not path.is_file():
        return False
    with open_binary(path) as file:
        return all(file.read(len(chunk)) == chunk for chunk in chunks) and not file.read(1)


def _is_unrecorded_export(directory: Path) -> bool:
    """Return whether `directory` contains the unmodified rankings of an export, but no manifest."""
    if (directory / export_manifest.MANIFEST_NAME).exists():
        return False
    try:
        with open_text(directory / RANKING_NAME) as file:
            rows = list(csv.reader(file))
    except CbenchError, csv.Error:
        return False
    if min(map(len, rows), default=0) < 2:
        return False
    return _has_content(directory / RUN_NAME, _iter_run_lines((row[0], row[1:]) for row in rows))


def _find_verified_files(directory: Path, queries: Sequence[str], truth: GroundTruth) -> list[str]:
    """Return the files of an export without a manifest that match what cbench would write."""
    if not _is_unrecorded_export(directory):
        return []
    if truth.is_withheld:
        return list(RANKING_FILES)
    expected_contents = {
        QRELS_NAME: _iter_qrels_lines(queries, truth),
        RELEVANCE_NAME: _iter_relevance_lists(queries, truth),
    }
    truth_names = [
        name for name, chunks in expected_contents.items() if _has_content(directory / name, chunks)
    ]
    return [*RANKING_FILES, *truth_names]
