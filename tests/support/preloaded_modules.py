"""The imports that forked commands inherit. Polars is excluded, as its import starts threads."""

import numba.core.registry
import pydantic.fields  # noqa: F401
import scipy.linalg
import scipy.sparse  # noqa: F401
import torch  # noqa: F401
import typer  # noqa: F401

# Without this call, numba would load its built-in implementations again in every fork.
numba.core.registry.cpu_target.target_context.refresh()
