"""A policy as an ONNX model, from raw observations to legal greedy actions, and to values."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from ecppo.agents.plain import Band, PlainPolicy, Stack, Support
from ecppo.core.distributions import Categorical, Distribution, Gaussian
from ecppo.core.familiarity import Distance, Familiarity
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.store.onnx_logger import lower_gains, supported, within_band
from ecppo.store.onnx_networks import Graph, encode, gru_step, perceptron

ONNX_FORMAT = 1
# Old enough for every runtime in use.
_OPSET, _IR_VERSION = 17, 8
_FLOAT, _INT64 = 1, 7


def write_onnx(
    path: Path, policy: PlainPolicy, spaces: Spaces, familiarity: Familiarity | None
) -> None:
    try:
        import onnx
    except ImportError:
        raise UsageError("exporting to ONNX needs ecppo's onnx extra: pip install onnx") from None
    helper, graph = onnx.helper, Graph(onnx)
    raw_size, features = _one_hot(graph, spaces)
    inputs = [helper.make_tensor_value_info("observation", _FLOAT, ["batch", raw_size])]
    standardised = features = _standardise(graph, policy, _scale_bytes(graph, spaces, features))
    if policy.encoder is not None:
        features = encode(graph, policy.encoder, features)
    if policy.gru is not None:
        memory = gru_step(graph, policy.gru, "memory", features, "next_memory")
        features = graph.add("Concat", features, memory, axis=1)
    if policy.actor is None:
        outputs = graph.add("Mean", *_members(graph, policy.heads, policy.activation, features))
    else:
        outputs = perceptron(graph, policy.actor, 0, policy.activation, features)
    if policy.is_squashed:
        outputs = graph.add("Tanh", outputs)
        features = graph.add("Concat", features, outputs, axis=1)
    if isinstance(policy.near_logger, Band):
        outputs = within_band(graph, policy.near_logger, policy.activation, standardised, outputs)
    allowed = unmasked = None
    if isinstance(support := policy.near_logger, Support):
        logits = perceptron(graph, support.logger, 0, policy.activation, features)
        allowed = unmasked = supported(graph, support, features, logits)
        if spaces.masked:
            logits = graph.add("Where", "mask", logits, -np.inf)
            allowed = supported(graph, support, features, logits)
        members = _members(graph, policy.heads, policy.activation, features)
        outputs = graph.add("Where", allowed, lower_gains(graph, support, logits, members), -np.inf)
    elif spaces.masked and policy.actor is None:
        allowed = "mask"
    if spaces.masked:
        shape: list[str | int] = ["batch", spaces.actions.size]
        inputs.append(helper.make_tensor_value_info("mask", onnx.TensorProto.BOOL, shape))
        outputs = graph.add("Where", "mask", outputs, -np.inf)
    actions, kind, action_shape = _greedy_actions(graph, spaces.actions, outputs)
    graph.add("Reshape", actions, [-1, *action_shape], name="action")
    results = [helper.make_tensor_value_info("action", kind, ["batch", *action_shape])]
    if policy.with_value:
        names, variance = _value_outputs(graph, policy, features, allowed, unmasked)
        if familiarity is not None:
            names.append(_familiarity(graph, familiarity, standardised, variance))
        results += [helper.make_tensor_value_info(name, _FLOAT, ["batch"]) for name in names]
    if policy.gru is not None:
        size = len(policy.gru["recurrent"])
        inputs.append(helper.make_tensor_value_info("memory", _FLOAT, ["batch", size]))
        results.append(helper.make_tensor_value_info("next_memory", _FLOAT, ["batch", size]))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", inputs, results, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="ecppo",
        model_version=ONNX_FORMAT,
    )
    properties = {"observation_columns": json.dumps(_columns(spaces))}
    if spaces.columns is not None:
        properties["log_columns"] = json.dumps(vars(spaces.columns))
    helper.set_model_props(model, properties)
    with write_atomically(path) as file:
        file.write(model.SerializeToString())


def _columns(spaces: Spaces) -> list[dict[str, Any]]:
    """List where each part lies in the input. Parts sort as text, so "/10" comes before "/2"."""
    columns, start = [], 0
    for path, shape in spaces.shapes_by_path().items():
        stop = start + math.prod(shape)
        columns.append({"part": path, "start": start, "stop": stop, "shape": shape})
        start = stop
    return columns


def _scale_bytes(graph: Graph, spaces: Spaces, features: str) -> str:
    if not spaces.byte_parts:
        return features
    divisors = [
        np.full(math.prod(shape), 255.0 if path in spaces.byte_parts else 1.0)
        for path, shape in zip(spaces.shapes_by_path(), spaces.encoded_shapes(), strict=True)
    ]
    return graph.add("Div", features, np.concatenate(divisors))


def _one_hot(graph: Graph, spaces: Spaces) -> tuple[int, str]:
    """Return the size of a raw observation, and its features with discrete parts one-hot."""
    discrete = spaces.integer_ranges()
    columns: list[tuple[int, float]] = []  # Each feature's source, and its category or NaN.
    size = 0
    for path, shape in spaces.shapes_by_path().items():
        ranges = discrete.get(path)
        if ranges is None:
            columns += [(size + place, np.nan) for place in range(math.prod(shape))]
        else:
            for place, (count, start) in enumerate(ranges):
                columns += [(size + place, float(start + number)) for number in range(count)]
        size += math.prod(shape)
    if not discrete:
        return size, "observation"
    sources, categories = map(np.array, zip(*columns, strict=True))
    spread = graph.add("Gather", "observation", sources, axis=1)
    hot = graph.add("Cast", graph.add("Equal", spread, categories), to=_FLOAT)
    return size, graph.add("Where", graph.add("IsNaN", categories), spread, hot)


def _standardise(graph: Graph, policy: PlainPolicy, features: str) -> str:
    scaled = graph.add("Mul", graph.add("Sub", features, policy.shift), policy.scale)
    return graph.add("Min", graph.add("Max", scaled, -policy.limit), policy.limit)


def _members(graph: Graph, stacks: list[Stack], activation: str, features: str) -> list[str]:
    return [
        graph.add("Sum", *(perceptron(graph, stack, n, activation, features) for stack in stacks))
        for n in range(len(stacks[0][0]["bias"]))
    ]


def _value_outputs(
    graph: Graph, policy: PlainPolicy, features: str, allowed: str | None, unmasked: str | None
) -> tuple[list[str], str]:
    """Add the outputs about values. Give their names, and the variance without the input mask.

    Q-values are maximised over the actions that are `allowed`, or without that mask `unmasked`.
    """

    def columns(stacks: list[Stack], among: str | None) -> str:
        members = _members(graph, stacks, policy.activation, features)
        if among:
            members = [graph.add("Where", among, each, -np.inf) for each in members]
        if policy.actor is None:
            members = [graph.add("ReduceMax", values, axes=[1]) for values in members]
        return graph.add("Concat", *members, axis=1)

    def mean(rows: str, name: str = "") -> str:
        return graph.add("ReduceMean", rows, axes=[1], keepdims=0, name=name)

    def variance(draws: str) -> str:
        centred = graph.add("Sub", draws, graph.add("ReduceMean", draws, axes=[1]))
        return mean(graph.add("Mul", centred, centred))

    heads = columns(policy.heads, allowed)
    spread = variance(columns(policy.draws, None) if policy.draws else heads)
    names = [mean(heads, "value"), graph.add("Sqrt", spread, name="uncertainty")]
    return names, spread if allowed == unmasked else variance(columns(policy.heads, unmasked))


def _familiarity(graph: Graph, familiarity: Familiarity, inputs: str, variance: str) -> str:
    novelty = graph.add("Mul", variance, familiarity.variance_weight)
    late = familiarity.late_novelties[~np.isnan(familiarity.late_novelties)]
    if familiarity.distance is not None:
        novelty = graph.add("Add", novelty, _distance(graph, familiarity.distance, inputs))
    column = graph.add("Unsqueeze", novelty, [1])
    at_least = graph.add("Cast", graph.add("GreaterOrEqual", late, column), to=_FLOAT)
    return graph.add("ReduceMean", at_least, axes=[1], keepdims=0, name="familiarity")


def _distance(graph: Graph, distance: Distance, inputs: str) -> str:
    standardised = graph.add("Mul", graph.add("Sub", inputs, distance.centre), distance.scale)
    along = graph.add("MatMul", standardised, distance.axes)
    residual = graph.add("Sub", standardised, graph.add("MatMul", along, distance.axes.T))
    within = graph.add("MatMul", graph.add("Mul", along, along), distance.precisions)
    beyond = graph.add("ReduceSumSquare", residual, axes=[1], keepdims=0)
    return graph.add("Add", within, graph.add("Mul", beyond, distance.residual_precision))


def _greedy_actions(
    graph: Graph, actions: Distribution, outputs: str
) -> tuple[str, int, tuple[int, ...]]:
    """Return the flat greedy actions, their type, and the shape of one."""
    if isinstance(actions, Gaussian):
        (centre, radius), (low, high) = actions.affine(), actions.bounds("float32")
        stretched = graph.add("Add", graph.add("Mul", outputs, radius), centre)
        return graph.add("Min", graph.add("Max", stretched, low), high), _FLOAT, actions.shape
    if isinstance(actions, Categorical):
        table = np.asarray(actions.to_env(np.arange(actions.size)))  # type: ignore[arg-type]
        best = graph.add("ArgMax", outputs, axis=1, keepdims=0)
        return graph.add("Gather", table, best), _INT64, table.shape[1:]
    ends = np.cumsum(actions.sizes)
    choices = [
        graph.add("ArgMax", graph.add("Slice", outputs, [end - size], [end], [1]), axis=1)
        for end, size in zip(ends, actions.sizes, strict=True)
    ]
    joined = graph.add("Add", graph.add("Concat", *choices, axis=1), actions.starts)
    return joined, _INT64, actions.shape
