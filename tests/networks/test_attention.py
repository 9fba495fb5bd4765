import torch

from pcbscope.networks.attention import CoordinateAttention, MultiScaleAttention


def test_coordinate_attention_gates_by_row_and_column_means():
    block = CoordinateAttention(1).eval()
    x = torch.tensor([[3.0, 5, 7], [5, 7, 9]])
    for name, parameter in block.named_parameters():
        torch.nn.init.constant_(parameter, 0 if "bias" in name else 1 if "squeeze" in name else 1 / 80)
    # Hard-swish is the identity from 3 up. Eight hidden channels times 1/80 give a tenth of each mean.
    row_gates = torch.tensor([[0.5], [0.7]]).sigmoid()
    column_gates = torch.tensor([0.4, 0.6, 0.8]).sigmoid()
    assert torch.allclose(block(x[None, None])[0, 0], x * row_gates * column_gates, atol=1e-4)


def test_multi_scale_attention_matches_its_equations_in_each_group():
    torch.manual_seed(0)
    block = MultiScaleAttention(6, groups=3)
    torch.nn.init.normal_(block.norm.bias)
    x = torch.randn(2, 6, 3, 4)
    group = x[1, 2:4]
    weight = block.strips.weight[..., 0, 0]
    bias = block.strips.bias[:, None]
    row_gates = (weight @ group.mean(2) + bias).sigmoid()[..., None]
    column_gates = (weight @ group.mean(1) + bias).sigmoid()[:, None]
    gated = group * row_gates * column_gates
    x1 = torch.stack([(channel - channel.mean()) / (channel.var(correction=0) + 1e-5).sqrt() for channel in gated])
    x1 = x1 + block.norm.bias[:, None, None]
    x2 = block.local(group)
    s1 = x1.mean((1, 2)).softmax(0)
    s2 = x2.mean((1, 2)).softmax(0)
    gate = sum(s1[channel] * x2[channel] + s2[channel] * x1[channel] for channel in range(2)).sigmoid()
    assert torch.allclose(block(x)[1, 2:4], group * gate, atol=1e-5)
