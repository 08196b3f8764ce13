"""The optional outputs of a run, and the validation of their paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cbench.errors import CbenchError
from cbench.formats.export import validate_export_directory
from cbench.registry.dataset_detection import create_dataset_detector
from cbench.runtime.output_paths import validate_output_directory, validate_output_file
from cbench.runtime.validation import validate_count
lazy from cbench.runner import sheet

SUBMISSION_LENGTH = 500


@dataclass(frozen=True)
class OutputOptions:
    """The files to write in addition to the result. A stored result cannot recreate them.

    Attributes:
        model_directory: The value of `--save`.
        export_directory: The value of `--export`.
        sheet_path: The value of `--sheet`.
        export_depth: The length of each exported ranking.
    """

    model_directory: Path | None = None
    export_directory: Path | None = None
    sheet_path: Path | None = None
    export_depth: int = SUBMISSION_LENGTH

    @property
    def is_requested(self) -> bool:
        """Whether any output is requested."""
        return any((self.model_directory, self.export_directory, self.sheet_path))

    def validate_paths(self, inputs: Sequence[object], plugins: Sequence[object]) -> None:
        """Validate every output before the run computes anything.

        Args:
            inputs: The files and directories that the run reads.
            plugins: The run's extra plugins.

        Raises:
            CbenchError: `export_depth` is invalid, or an output may not be written.
        """
        validate_count("--depth", self.export_depth)
        if self.model_directory is not None:
            validate_output_directory(self.model_directory, "--save", inputs=inputs)
        if self.export_directory is not None:
            # Whether there is ground truth to export is known only after the dataset is read.
            validate_export_directory(self.export_directory, inputs, include_truth=False)
        if self.sheet_path is not None:
            validate_sheet_path(self.sheet_path, inputs, plugins)


NO_OUTPUTS = OutputOptions()


def validate_sheet_path(path: Path, inputs: Sequence[object], plugins: Sequence[object]) -> None:
    """Validate the value of `--sheet`.

    Args:
        path: The HTML file to write.
        inputs: The files and directories that the command reads.
        plugins: The command's extra plugins.

    Raises:
        CbenchError: `path` is not an HTML file name, or it may not be written.
    """
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise CbenchError(f"Invalid --sheet {path}: expected a file path that ends in .html.")
    validate_output_file(
        path,
        "--sheet",
        inputs=[*inputs, *plugins],
        is_previous_output=sheet.is_sheet,
        is_dataset=create_dataset_detector(plugins),
    )
