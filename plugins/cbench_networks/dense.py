"""The dense networks, whose input is one formed vector per video."""

from torch import nn

from cbench import TripletNetwork
from cbench.models import Dropout


class Baseline(TripletNetwork):
    """The baseline of the CBVRP organisers: h = W·x + b."""

    def layers(self, sizes: dict[str, int]) -> nn.Module:
        """Return dropout and one dense layer, for features with the widths in `sizes`."""
        params = self.params
        return nn.Sequential(Dropout(params.dropout), nn.Linear(sum(sizes.values()), params.size))


class Mlp(TripletNetwork):
    """A multilayer perceptron with one hidden layer: h = W₂·relu(W₁·x + b₁) + b₂."""

    def layers(self, sizes: dict[str, int]) -> nn.Module:
        """Return dropout and two dense layers, for features with the widths in `sizes`."""
        params = self.params
        return nn.Sequential(
            Dropout(params.dropout),
            nn.Linear(sum(sizes.values()), params.hidden),
            nn.ReLU(),
            nn.Linear(params.hidden, params.size),
        )
