"""ONNX Runtime, which only predicts. Its graph is written here, with the operators that it has kernels for."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import ranvier as rv
from benchmarks.workloads import Contestant, activation_name
from ranvier.machine import cpu_allowance


def session_for(content, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its idle threads would otherwise go on spinning while the others are timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options)


def prepare(workload):
    if workload.sparse_values:
        return None
    try:
        session = session_for(_model(workload.network()).SerializeToString(), cpu_allowance())
    except NoKernel:  # many operators have none for float64
        return None
    return Contestant(None, lambda X: session.run(None, {"X": X})[0])


def _model(network):
    parameters, nodes, tensors = network.named_parameters(), [], []

    def node(operator, *inputs, **attributes):
        """The name of its output. An input is a name, or a constant."""
        output = f"value {len(nodes)}"
        names = [each if isinstance(each, str) else f"{output}, input {i}" for i, each in enumerate(inputs)]
        for name, each in zip(names, inputs, strict=True):
            tensors.extend([] if isinstance(each, str) else [numpy_helper.from_array(np.array(each), name)])
        nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def look_up(x, weights, biases, sizes):
        plain = len(weights) - sum(sizes)
        codes = node("Cast", node("Slice", x, [plain], [plain + len(sizes)], [1]), to=TensorProto.INT64)
        rows = node("Gather", weights[plain:], node("Add", codes, np.cumsum(sizes) - sizes))
        numbers = node("Gemm", node("Slice", x, [0], [plain], [1]), weights[:plain], biases)
        return node("Add", numbers, node("ReduceSum", rows, [1], keepdims=0))

    def forward(layers, x, prefix=""):
        for index, layer in enumerate(layers):
            path = f"{prefix}{index}."
            if isinstance(layer, rv.LayerNorm):
                x = node("LayerNormalization", x, parameters[path + "gain"], parameters[path + "bias"])
            elif isinstance(layer, rv.Residual):
                x = node("Add", x, forward(layer.layers, x, path))
            elif isinstance(layer, rv.Parallel):
                x = node("Concat", *(forward(each, x, f"{path}{i}.") for i, each in enumerate(layer.branches)), axis=1)
            else:
                operands, name = (x, parameters[path + "weights"], parameters[path + "biases"]), activation_name(layer)
                z = look_up(*operands, layer.sizes) if isinstance(layer, rv.Lookup) else node("Gemm", *operands)
                x = node("Mul", z, node("Sigmoid", z)) if name == "silu" else node(name.title().replace("_", ""), z)
        return x

    element, output = helper.np_dtype_to_tensor_dtype(network.dtype), forward(network.layers, "X")
    ends = [[helper.make_tensor_value_info(name, element, [None, None])] for name in ("X", output)]
    graph = helper.make_graph(nodes, "network", *ends, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
