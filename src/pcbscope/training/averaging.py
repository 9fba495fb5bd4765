"""A moving average of a network's weights."""

from copy import deepcopy

from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from pcbscope.networks.yolo import Yolo


class WeightAverage:
    """Averages the parameters and batch norm statistics of `source` into `network`.

    The time constant is `window_fraction` of the steps so far, so the run's length need not be known.
    """

    def __init__(self, source: Yolo, window_fraction: float):
        self.network = deepcopy(source).eval().requires_grad_(False)
        self._window_fraction = window_fraction
        self._averages = _list_float_tensors(self.network)
        self._sources = _list_float_tensors(source)

    def update(self, step: int) -> None:
        """Add the source's current weights, which are those after `step` steps."""
        decay = 1 - 1 / max(self._window_fraction * step, 1)
        get_ema_multi_avg_fn(decay)(self._averages, self._sources, None)  # type: ignore[no-untyped-call]


def _list_float_tensors(network: Yolo) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
