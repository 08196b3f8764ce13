"""Imports, in the fork server, the modules that the commands of test_crash_safety.py need."""

from importlib import import_module

from cbench.registry.plugin_registry import Registry
from cbench.runner.preparation import seed_numba

MODULE_NAMES = (
    "cbench.cli",
    "cbench.experiments.sweeps",
    "cbench.runner.model_evaluation",
    "cbench.runner.output_writers",
    "cbench.runner.runner",
    "cbench.video.pipeline",
    "cbench_catalogues.layout",
    "cbench_omks.model",
    "cbench_references.models",
    "transformers.models.auto.modeling_auto",
    "transformers.models.dinov2.modeling_dinov2",
    "transformers.models.x_clip.modeling_x_clip",
)

for module_name in MODULE_NAMES:
    import_module(module_name)
# These calls import the plugins and initialise numba.
Registry()
seed_numba(0)
