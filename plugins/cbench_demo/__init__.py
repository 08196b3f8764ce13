"""A synthetic catalogue with the structure of a CBVRP track."""

from pydantic import Field

import cbench


class DemoParams(cbench.Params):
    """The parameters of the dataset `demo`."""

    train: int = Field(default=900, ge=50, le=50_000)
    """The number of training videos."""
    val: int = Field(default=300, ge=1, le=50_000)
    """The number of validation videos."""
    test: int = Field(default=300, ge=1, le=50_000)
    """The number of test videos."""
    frame_size: int = Field(default=64, ge=1, le=4096)
    """The number of dimensions of a frame vector."""
    video_size: int = Field(default=32, ge=1, le=4096)
    """The number of dimensions of the video vector."""
    world: int = Field(default=0, ge=0)
    """The random seed of the dataset. --seed does not affect the dataset."""


@cbench.hookimpl
def cbench_datasets() -> list[cbench.Dataset]:
    """Declare the dataset `demo`."""
    return [
        cbench.Dataset(
            "demo",
            "cbench_demo.generator:generate_task",
            "Synthetic videos, generated in memory.",
            params=DemoParams,
            needs_data=False,
        )
    ]
