"""Static INT8 quantization of an ONNX model."""

import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path

import onnx

import pcbscope.inference.backends  # noqa: F401  (turns ONNX Runtime's telemetry off before its import)
from pcbscope.core.types import Array

_QUANTIZED_OPERATORS = ["Conv", "Add", "Concat", "Resize", "MaxPool"]


class _CalibrationReader:
    """Feeds one crop at a time, through ONNX Runtime's `CalibrationDataReader` interface."""

    def __init__(self, input_name: str, crops: Array):
        self._feeds = ({input_name: crop[None]} for crop in crops)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def quantize_model(model: onnx.ModelProto, crops: Array, percentile: float | None) -> onnx.ModelProto:
    """Return the float `model` in INT8, calibrated on uint8 `crops` (count, size, size, channels).

    Activations are clipped at `percentile`, from 0 to 100, or not at all if it is None.
    """
    from onnxruntime import quantization

    methods = quantization.CalibrationMethod
    with tempfile.TemporaryDirectory() as directory, suppress_library_output():
        float_path = Path(directory, "float.onnx")
        int8_path = Path(directory, "int8.onnx")
        onnx.save(model, float_path)
        quantization.quantize_static(
            float_path,
            int8_path,
            _CalibrationReader(model.graph.input[0].name, crops),
            op_types_to_quantize=_QUANTIZED_OPERATORS,
            per_channel=True,
            reduce_range=True,  # 7-bit weights: sums of 8-bit ones overflow on CPUs without VNNI
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=methods.Percentile if percentile else methods.MinMax,
            extra_options={
                "OpTypesToExcludeOutputQuantization": ["Conv"],  # so that the heads' logits stay float
                "CalibPercentile": percentile or 100,
            },
        )
        return onnx.load(int8_path)


@contextmanager
def suppress_library_output() -> Iterator[None]:
    """Hide the warnings of the exporter and the quantizer, which only their own developers can act on."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
