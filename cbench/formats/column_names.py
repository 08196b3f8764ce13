"""The column names that the readers recognise, in the form of `normalise_column_name`."""

import re
from collections.abc import Iterable

_RECBOLE_TYPE_PATTERN = re.compile(r":(token|float)(_seq)?$")


def normalise_column_name(name: str) -> str:
    """Return `name` case-folded, without whitespace, `-`, `_` or a RecBole type suffix."""
    return re.sub(r"[\s_-]", "", _RECBOLE_TYPE_PATTERN.sub("", name)).casefold()


def _add_id_suffixes(*nouns: str) -> frozenset[str]:
    """Return each of `nouns` alone and followed by `id`."""
    return frozenset({*nouns, *(f"{noun}id" for noun in nouns)})


USER_NAMES = {"uid"} | _add_id_suffixes(
    "user", "viewer", "customer", "visitor", "account", "member", "profile"
)
ITEM_NAMES = {"iid"} | _add_id_suffixes(
    "item", "video", "movie", "film", "clip", "content", "media", "show", "product"
)
TIME_NAMES = {
    *("timestamp", "time", "ts", "date", "datetime", "eventtime", "eventdate", "eventtimestamp"),
    *("createdat", "watchedat", "viewedat", "ratedat", "playedat"),
}
QUERY_NAMES = {
    *USER_NAMES,
    *_add_id_suffixes("query", "q", "topic", "source", "src", "seed", "anchor"),
    *("queries", "queryitem", "queryvideo", "querynumber", "topicnumber"),
}
RETRIEVED_ITEM_NAMES = {
    *ITEM_NAMES,
    *_add_id_suffixes("doc", "document", "corpus", "passage", "target", "candidate", "result"),
    *_add_id_suffixes("neighbour", "neighbor", "book", "article", "track", "shot", "match"),
    *_add_id_suffixes("recommendation"),
    *("predictionid", "docno", "pid", "did", "vid", "dst"),
}
GRADE_NAMES = {
    *("rel", "relevance", "relevancy", "relevant", "isrelevant", "relevancescore", "label"),
    *("grade", "gain", "rating", "judgement", "judgment", "qrel"),
}
# Unlike ratings, columns with these names are never the output of a ranking method.
LABEL_NAMES = {"label", "relevant", "isrelevant"}
SCORE_NAMES = {"score", "sim", "similarity", "prob", "probability", "weight"}
DISTANCE_NAMES = {"dist", "distance"}
RANK_NAMES = {"rank", "pos", "position"}
VALUE_NAMES = GRADE_NAMES | SCORE_NAMES | DISTANCE_NAMES | RANK_NAMES | {"stratum"}
TREC_NAMES = {"q0", "0", "iter", "iteration"}
IGNORED_NAMES = TREC_NAMES | TIME_NAMES | {"tag", "run", "runid", "runname", "system"}
PAIR_TABLE_NAMES = (QUERY_NAMES | RETRIEVED_ITEM_NAMES | VALUE_NAMES | IGNORED_NAMES) - {"0"}

ORDINALS = "first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth"
# The words of which the column names of lists are composed, as in `related_video_ids` or `pred1`.
_LIST_WORDS = (
    *("query", "queries", "id", "file", "name", "filename", "relevant", "related", "similar"),
    *("relevance", "list", "item", "video", "movie", "doc", "document", "candidate", "result"),
    *("pred", "predicted", "prediction", "rec", "recommended", "recommendation", "neighbour"),
    *("neighbor", "positive", "target", "ground", "truth", "top", "rank", "ranking", "ranked"),
    *(ORDINALS, "other", "split", "train", "val", "test", "key"),
)
_LIST_NAME_PATTERN = re.compile(rf"(({'|'.join(_LIST_WORDS)})s?)+\d*|\.\.\.")
_INDEX_NAME_PATTERN = re.compile(
    r"|\(column1\)|unnamed:0(\.\d+)?|index|idx|(index)?level\d|row(id|index|num|number|nr)?"
)
# A prediction of one of these quantities is not a score for which higher is better.
_NON_SCORE_WORDS = "id|item|video|movie|doc|rank|ranking|pos|position|dist|distance|at|time|date"
_PREDICTION_NAME_PATTERN = re.compile(
    r"y?(pred|prediction|est|estimate|estimated)(rating|score|value|prob|probability)?"
    rf"|predicted(?!.*({_NON_SCORE_WORDS})s?$)\D*"
)


def is_index_name(name: str) -> bool:
    """Return whether data-frame libraries use `name` for the row index."""
    return bool(_INDEX_NAME_PATTERN.fullmatch(normalise_column_name(name)))


def is_list_name(name: str) -> bool:
    """Return whether `name` is a recognised name of a list column."""
    return len(name) < 40 and bool(_LIST_NAME_PATTERN.fullmatch(normalise_column_name(name)))


def is_prediction_name(name: str) -> bool:
    """Return whether `name` is a recognised prediction column, such as `predicted_rating`."""
    return bool(_PREDICTION_NAME_PATTERN.fullmatch(normalise_column_name(name)))


def is_column_name(name: str) -> bool:
    """Return whether `name` is a recognised column name of a ranking or its ground truth."""
    return normalise_column_name(name) in PAIR_TABLE_NAMES or is_list_name(name)


def is_id_name(name: str) -> bool:
    """Return whether `name` is a recognised column name without a numeric suffix."""
    return is_column_name(name) and not name[-1].isdigit()


def is_table_header(cells: Iterable[str]) -> bool:
    """Return whether `cells` contain several column names, including a query or value name."""
    names = PAIR_TABLE_NAMES.intersection(map(normalise_column_name, cells))
    return len(names) > 1 and not names.isdisjoint(QUERY_NAMES | VALUE_NAMES)
