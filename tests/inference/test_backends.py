import numpy as np
import onnx
import onnxruntime

from pcbscope.inference.backends import OnnxRuntimeBackend, create_backend, create_session_options
from pcbscope.inference.detector import SHIPPED_MODELS_DIRECTORY

GRAPH = (SHIPPED_MODELS_DIRECTORY / "scan.onnx").read_bytes()


def test_cuda_session_options_give_float_convolutions_with_equal_outputs(scan, tmp_path):
    options = create_session_options("cuda", 1)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    session = onnxruntime.InferenceSession(GRAPH, options, providers=["CPUExecutionProvider"])
    graph = onnx.load(tmp_path / "optimized.onnx").graph
    float_tensors = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    convolutions = [node for node in graph.node if "Conv" in node.op_type]
    assert convolutions
    assert all(set(node.input[1:]) <= float_tensors for node in convolutions)
    assert not any(node.op_type.startswith("QLinear") for node in graph.node)

    batch = ~scan.image[None, :192, :192, None]
    outputs = session.run(None, {session.get_inputs()[0].name: batch})
    for output, expected in zip(outputs, OnnxRuntimeBackend(GRAPH, 1).run(batch), strict=True):
        assert np.abs(output - expected).mean() < 0.02 * np.abs(expected).mean()


def test_create_backend_preloads_cuda_libraries_before_session(monkeypatch, capsys):
    events = []

    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers, **_):
            events.append((providers, options.get_session_config_entry("session.disable_quant_qdq")))
            super().__init__(graph, options, providers=["CPUExecutionProvider"])

        def get_providers(self):
            return ["CUDAExecutionProvider"]

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print(events.append("preload")))
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    create_backend(GRAPH, "cuda", None)
    assert events == ["preload", (["CUDAExecutionProvider"], "1")]
    assert not capsys.readouterr().out
