"""The built-in networks as ONNX nodes."""

from typing import Any

import numpy as np

from ecppo.agents.plain import Encoder, Layer, Stack
from ecppo.networks.layer_norm import EPSILON

_ACTIVATIONS = {"relu": "Relu", "leaky_relu": "LeakyRelu", "tanh": "Tanh"}


class Graph:
    """Collects nodes. An operand is the name of an earlier result, or a constant array."""

    def __init__(self, onnx: Any) -> None:
        self._onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, op: str, *operands: Any, name: str = "", **attributes: Any) -> str:
        inputs = [one if isinstance(one, str) else self._constant(one) for one in operands]
        name = name or f"{op}_{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(op, inputs, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"constant_{len(self.constants)}"
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name


def perceptron(graph: Graph, stack: Stack, member: int, activation: str, hidden: str) -> str:
    *layers, last = ({name: array[member] for name, array in layer.items()} for layer in stack)
    for layer in layers:  # ONNX's LeakyRelu has our slope, 0.01, by default.
        hidden = graph.add(_ACTIVATIONS[activation], _dense(graph, layer, hidden))
    return _dense(graph, last, hidden)


def encode(graph: Graph, encoder: Encoder, features: str) -> str:
    """Add the image encoder, and return its output followed by the other features."""
    hidden = graph.add("Gather", features, encoder.pixels, axis=1)
    if (factor := encoder.shrinking) > 1:
        height, width = (side // factor for side in encoder.pixels.shape[:2])
        hidden = graph.add("Slice", hidden, [0, 0], [height * factor, width * factor], [1, 2])
        squares = graph.add("Reshape", hidden, [0, height, factor, width, factor, -1])
        hidden = graph.add("Div", graph.add("ReduceSum", squares, [2, 4], keepdims=0), factor**2.0)
        hidden = graph.add("Floor", hidden) if encoder.reads_bytes else hidden
    if encoder.reads_bytes:
        hidden = graph.add("Div", hidden, 255.0)
    *convolutions, dense = encoder.layers
    for layer, stride in zip(convolutions, encoder.strides, strict=True):
        images = graph.add("Transpose", hidden, perm=[0, 3, 1, 2])
        kernel = layer["kernel"].transpose(3, 2, 0, 1)
        sums = graph.add("Conv", images, kernel, layer["bias"], strides=[stride, stride])
        sums = graph.add("Transpose", sums, perm=[0, 2, 3, 1])
        hidden = graph.add("Relu", _normalised(graph, layer, sums))
    hidden = graph.add("Relu", _dense(graph, dense, graph.add("Flatten", hidden)))
    if not encoder.others.size:
        return hidden
    return graph.add(
        "Concat", hidden, graph.add("Gather", features, encoder.others, axis=1), axis=1
    )


def gru_step(graph: Graph, gru: Layer, memory: str, inputs: str, name: str) -> str:
    """Add one GRU step, whose next memory is named `name`."""
    update, reset, new = (
        (graph.add("Gemm", inputs, kernel, bias), graph.add("MatMul", memory, recurrent))
        for kernel, bias, recurrent in zip(
            *(np.split(gru[part], 3, axis=-1) for part in ("input", "bias", "recurrent")),
            strict=True,
        )
    )
    update_gate, reset_gate = (
        graph.add("Sigmoid", graph.add("Add", *gate)) for gate in (update, reset)
    )
    candidate = graph.add("Tanh", graph.add("Add", new[0], graph.add("Mul", reset_gate, new[1])))
    return graph.add(
        "Add",
        candidate,
        graph.add("Mul", update_gate, graph.add("Sub", memory, candidate)),
        name=name,
    )


def _dense(graph: Graph, layer: Layer, inputs: str) -> str:
    return _normalised(graph, layer, graph.add("Gemm", inputs, layer["kernel"], layer["bias"]))


def _normalised(graph: Graph, layer: Layer, sums: str) -> str:
    if "gain" not in layer:
        return sums
    return graph.add("LayerNormalization", sums, layer["gain"], layer["shift"], epsilon=EPSILON)
