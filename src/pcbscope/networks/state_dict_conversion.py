"""Renames a plain YOLOv8 state dict, whose layers are numbered, to this package's names."""

import re

from torch import Tensor

_LAYERS = {
    "0": "backbone.stem",
    **{str(number): f"backbone.stages.{(number - 1) // 2}.{(number - 1) % 2}" for number in range(1, 9)},
    "9": "backbone.top",
    "12": "neck.top_down.0",
    "15": "neck.top_down.1",
    "16": "neck.shrink.0",
    "18": "neck.bottom_up.0",
    "19": "neck.shrink.1",
    "21": "neck.bottom_up.1",
    "22": "head",
}
_SUBSTITUTIONS = (
    (r"\.conv\.", ".0."),
    (r"\.bn\.", ".1."),
    (r"\.m\.(\d+)\.cv1\.", r".bottlenecks.\1.body.0."),
    (r"\.m\.(\d+)\.cv2\.", r".bottlenecks.\1.body.1."),
    (r"^head\.cv2\.", "head.sides."),
    (r"^head\.cv3\.", "head.classes."),
    (r"^backbone\.top\.cv1\.", "backbone.top.reduce."),
    (r"\.cv2\.", ".join."),
)
_NUMBERED_KEY = re.compile(r"(?:model\.)*(\d+)(\..+)")


def convert_stock_state_dict(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename the tensors of `stored`, and drop those that `Yolo` lacks, such as DFL's fixed weights."""
    renamed: dict[str, Tensor] = {}
    for key, tensor in stored.items():
        if not (match := _NUMBERED_KEY.fullmatch(key)) or ".dfl." in key:
            continue
        name = _LAYERS.get(match[1], match[1]) + match[2]
        for pattern, replacement in _SUBSTITUTIONS:
            name = re.sub(pattern, replacement, name)
        if ".cv1." in name:  # a C2f's first convolution, which here is two
            halves = tensor.chunk(2) if tensor.ndim else (tensor, tensor)
            renamed |= {name.replace("cv1", half): part for half, part in zip(("kept", "worked"), halves, strict=False)}
        else:
            renamed[name] = tensor
    return renamed
