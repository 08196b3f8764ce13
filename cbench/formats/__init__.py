"""Readers and writers of the input and export file formats."""

lazy from cbench.formats.dataset_paths import find_table, get_list_paths, get_split_paths
lazy from cbench.formats.records import read_table
lazy from cbench.formats.text import read_lines

__all__ = [
    "find_table",
    "get_list_paths",
    "get_split_paths",
    "read_lines",
    "read_table",
]
