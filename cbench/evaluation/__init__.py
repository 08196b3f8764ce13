"""Ranking, and the inputs of metrics."""

lazy from cbench.evaluation.ranking import map_row_chunks

__all__ = [
    "map_row_chunks",
]
