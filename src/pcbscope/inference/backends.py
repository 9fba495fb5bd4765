"""Inference backends, which run an ONNX graph on arrays."""

import os
import platform
import sys
import threading
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal, Protocol

from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import Array
from pcbscope.inference.metadata import METADATA_KEY

# Both libraries send usage reports unless these are set before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

Device = Literal["cpu", "cuda"]
Shape = tuple[int, ...]

_DYNAMIC_SHAPE: Shape = ()
# Compiling for a static shape takes as long as dozens of runs, and memory.
_MIN_RUNS_BEFORE_STATIC_SHAPE = 20
_MAX_STATIC_SHAPES = 3
_CUDA_PROVIDER = "CUDAExecutionProvider"
_OPENVINO_INITIALIZATION_LOCK = threading.Lock()


class InferenceBackend(Protocol):
    batch_pixels: int  # tiles are batched up to this many pixels; 0 for one tile at a time

    def run(self, batch: Array) -> list[Array]:
        """Map `batch`, uint8 (tiles, height, width, channels), to each head's class and box logits, channels last.

        The results are valid until the same thread calls again.
        """


class OpenVinoBackend:
    """Runs `graph`, the content of an ONNX file, on at most `threads` CPU threads; by default, on every core."""

    batch_pixels = 0

    def __init__(self, graph: bytes, threads: int | None = None):
        import openvino

        with _OPENVINO_INITIALIZATION_LOCK:  # two threads in a process's first type conversion can deadlock
            openvino.Type.u8.to_dtype()
        core = openvino.Core()
        model = core.read_model(graph)
        key = ["framework", METADATA_KEY]
        self.description: str = model.get_rt_info(key).astype(str) if model.has_rt_info(key) else ""
        # The default is bfloat16 where the CPU has it, so results would differ between machines.
        config: dict[str, object] = {"INFERENCE_PRECISION_HINT": "f32"}
        if threads:  # one of several processes, which would otherwise all be pinned to the first cores
            config |= {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        self._model = model
        self._compile_model = partial(core.compile_model, device_name="CPU", config=config)
        self._compiled_models = {_DYNAMIC_SHAPE: self._compile_model(model)}
        self._run_counts = Counter[Shape]()
        self._lock = threading.Lock()
        self._thread_requests = threading.local()

    def run(self, batch: Array) -> list[Array]:
        shape = self._select_compiled_shape(batch.shape)
        requests = vars(self._thread_requests)
        if (key := str(shape)) not in requests:
            requests[key] = self._compiled_models[shape].create_infer_request()
        return list(requests[key].infer([batch], share_inputs=True, share_outputs=True).to_tuple())

    def _select_compiled_shape(self, shape: Shape) -> Shape:
        """Compile for `shape` once it recurs, as it does with a fixed camera: a static graph runs 20% faster."""
        with self._lock:
            if shape not in self._compiled_models and len(self._compiled_models) <= _MAX_STATIC_SHAPES:
                self._run_counts[shape] += 1
                if self._run_counts[shape] > _MIN_RUNS_BEFORE_STATIC_SHAPE:
                    static_model = self._model.clone()
                    static_model.reshape(list(shape))
                    self._compiled_models[shape] = self._compile_model(static_model)
            return shape if shape in self._compiled_models else _DYNAMIC_SHAPE


class OnnxRuntimeBackend:
    """Runs `graph`, the content of an ONNX file, on `device`, with at most `threads` CPU threads."""

    batch_pixels = 0

    def __init__(self, graph: bytes, threads: int | None = None, device: Device = "cpu"):
        import onnxruntime

        provider = "CPUExecutionProvider"
        provider_options = {}
        if device == "cuda":
            provider = _CUDA_PROVIDER
            # The default benchmarks every convolution algorithm again for each new image size.
            provider_options["cudnn_conv_algo_search"] = "HEURISTIC"
            # The provider does not find CUDA and cuDNN in pip's directories by itself.
            with redirect_stdout(sys.stderr):
                onnxruntime.preload_dlls()
        self._session = onnxruntime.InferenceSession(
            graph,
            create_session_options(device, threads),
            providers=[provider],
            provider_options=[provider_options],
            enable_fallback=0,
        )
        if provider not in self._session.get_providers():  # it continues on the CPU, and only logs the cause
            raise PcbscopeError(f"ONNX Runtime could not start its {provider}; check the driver, CUDA and cuDNN")
        self.description: str = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "")

    def run(self, batch: Array) -> list[Array]:
        return list(self._session.run(None, {self._session.get_inputs()[0].name: batch}))


def create_session_options(device: Device, threads: int | None) -> Any:
    """Return ONNX Runtime's session options for `device` and at most `threads` CPU threads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Spinning threads would take the cores from decoding and registration between two runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.intra_op_num_threads = threads or 0
    if device == "cuda":
        # The CUDA provider has no quantized convolution. This folds the INT8 weights to float at load time, and fuses
        # no quantized operator. Activations are still rounded as on a CPU, so the model's thresholds hold.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    return options


def check_device(device: str) -> None:
    """Raise `PcbscopeError` unless `device` is "cpu", or "cuda" with ONNX Runtime's CUDA provider installed."""
    if device == "cuda":
        import onnxruntime

        if _CUDA_PROVIDER not in onnxruntime.get_available_providers():
            raise PcbscopeError(
                "the device cuda needs ONNX Runtime's CUDA provider: "
                'pip uninstall onnxruntime, then pip install "onnxruntime-gpu[cuda,cudnn]"'
            )
    elif device != "cpu":
        raise PcbscopeError(f"the device must be cpu or cuda, not {device!r}")


def create_backend(graph: bytes, device: Device, threads: int | None) -> OpenVinoBackend | OnnxRuntimeBackend:
    """Load `graph`, the content of an ONNX file, into the fastest backend for `device`."""
    check_device(device)
    return OnnxRuntimeBackend(graph, threads, device) if device == "cuda" else select_cpu_backend()(graph, threads)


def select_cpu_backend() -> type[OpenVinoBackend | OnnxRuntimeBackend]:
    """Return OpenVINO on x86-64 where it is installed, and ONNX Runtime elsewhere."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return OpenVinoBackend if is_x86 and find_spec("openvino") else OnnxRuntimeBackend
