import pytest
import torch

from pcbscope.networks.variants import VARIANTS
from pcbscope.networks.yolo import Yolo
from pcbscope.training.config import Settings
from pcbscope.training.optimizers import Muon, create_optimizers, set_learning_rate


def test_muon_steps_about_equally_far_in_every_direction():
    weight = torch.zeros(4, 4, 1, 1, requires_grad=True)
    weight.grad = torch.diag(torch.tensor([10.0, 5, 1, 0.5]))[..., None, None]
    Muon([weight], lr=1, weight_decay=0).step()
    steps = -weight.detach()[..., 0, 0].diag()
    assert 0 < steps.max() < 2 * steps.min()


@pytest.mark.parametrize("optimizer_name", ["muon", "sgd"])
@pytest.mark.parametrize("learning_rate", [0, 0.1])
def test_set_learning_rate_applies_to_every_parameter(optimizer_name, learning_rate):
    network = Yolo(VARIANTS["fast"], 1, 2)
    optimizers = create_optimizers(network, Settings(steps=1, optimiser=optimizer_name))
    initial = {parameter: parameter.detach().clone() for parameter in network.parameters()}
    for parameter in initial:
        parameter.grad = torch.ones_like(parameter)
    set_learning_rate(optimizers, learning_rate)
    for optimizer in optimizers:
        optimizer.step()
    assert {torch.equal(parameter, before) for parameter, before in initial.items()} == {learning_rate == 0}
