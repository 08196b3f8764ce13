"""The reference learners, against which trained learners are compared."""

import cbench


@cbench.hookimpl
def cbench_learners() -> list[cbench.Learner]:
    """Declare the learners `random`, `popularity` and `raw`."""
    return [
        cbench.Learner("random", "cbench_references.models:Random", "A random order.", needs=()),
        cbench.Learner(
            "popularity",
            "cbench_references.models:Popularity",
            "The number of training lists that contain the candidate.",
            needs=("relevance",),
        ),
        cbench.Learner(
            "raw",
            "cbench_references.models:Raw",
            "The kernel on the features, untrained. The default kernel is cosine.",
            params=cbench.FormationParams,
            needs=("features",),
            kernel="cosine",
        ),
    ]
