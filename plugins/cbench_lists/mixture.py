"""The first-stage kernel of ridge: a mixture of kernels on the joined and the single features."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from cbench import Context, Formation, Gram, Items, Kernel, Points, State


@dataclass(frozen=True)
class MixtureComponent:
    """One weighted kernel of a mixture.

    Attributes:
        columns: The columns of the formed vectors that the kernel uses.
        weight: The kernel's weight. The weights of a mixture sum to 1.
        kernel: The fitted kernel.
        basis: The m points to compare with: all training items, or the landmarks.
    """

    columns: slice
    weight: float
    kernel: Kernel
    basis: Points

    def compute_matrix(self, vectors: Tensor) -> Tensor:
        """Return weight · κ (n, m) between the formed `vectors` (n, d) and the basis."""
        points = self.kernel.prepare_points(vectors[:, self.columns])
        return self.kernel.compute_matrix(points, self.basis).mul_(self.weight)


@dataclass(frozen=True)
class KernelMixture:
    """A weighted mean of kernels on column ranges of the formed vectors.

    Attributes:
        formation: Forms the vectors of items.
        components: The weighted kernels.
    """

    formation: Formation
    components: list[MixtureComponent]

    @classmethod
    def fit_components(
        cls, context: Context, items: Items, landmark_rows: Tensor | None
    ) -> tuple[KernelMixture, Gram]:
        """Fit the formation and each kernel.

        Args:
            context: Supplies the kernel, the device and the `apart` parameter.
            items: The training items.
            landmark_rows: The rows of the landmarks in `items`, or None for exact kernels.

        Returns:
            The mixture, and its Gram matrix on `items`.
        """
        formation = Formation.fit(context.params, items)
        vectors = torch.from_numpy(formation(items)).to(context.device)
        components: list[MixtureComponent] = []
        for columns, weight in _iter_column_weights(formation, context.params.apart):
            kernel = context.kernel()
            gram, basis = Gram.fit(kernel, vectors[:, columns], landmark_rows)
            components.append(MixtureComponent(columns, weight, kernel, basis))
            if len(components) == 1:
                mean_gram = gram
            else:
                total_weight = sum(component.weight for component in components)
                mean_gram.blend_with(gram, weight / total_weight)
        return cls(formation, components), mean_gram

    @classmethod
    def from_state(cls, context: Context, state: State) -> KernelMixture:
        """Restore the mixture from the `state` of `export_state`, with the kernel of `context`."""
        formation = Formation(context.params, state["formation"])
        column_weights = _iter_column_weights(formation, context.params.apart)
        components = []
        for (columns, weight), kernel_state in zip(column_weights, state["kernels"], strict=True):
            kernel = context.kernel()
            basis = kernel.restore_state(kernel_state)
            components.append(MixtureComponent(columns, weight, kernel, basis))
        return cls(formation, components)

    def export_state(self) -> State:
        """Serialise the formation and the fitted kernels."""
        kernel_states = [
            component.kernel.export_state(component.basis) for component in self.components
        ]
        return {"formation": self.formation.state, "kernels": kernel_states}

    def compute_matrix(self, vectors: Tensor) -> Tensor:
        """Return the mixture's κ (n, m) between the formed `vectors` (n, d) and the basis."""
        matrices = (component.compute_matrix(vectors) for component in self.components)
        return sum(matrices, start=next(matrices))


def _iter_column_weights(
    formation: Formation, per_feature_weight: float
) -> Iterator[tuple[slice, float]]:
    """Yield the columns and weight of each component that has a positive weight."""
    feature_widths = formation.feature_widths.values()
    if len(feature_widths) == 1:
        yield slice(None), 1.0
        return
    if per_feature_weight < 1:
        yield slice(None), 1 - per_feature_weight
    if per_feature_weight > 0:
        for start, end in pairwise([0, *accumulate(feature_widths)]):
            yield slice(start, end), per_feature_weight / len(feature_widths)
