"""ONNX nodes that keep a policy near the logger. They follow `agents/from_log`."""

from ecppo.agents.plain import TIE, Band, Support
from ecppo.core.logged_box import FADE, LoggedBox
from ecppo.store.onnx_networks import Graph, perceptron


def within_band(graph: Graph, band: Band, activation: str, inputs: str, squashed: str) -> str:
    mean, log_deviation = (perceptron(graph, band.logger, n, activation, inputs) for n in (0, 1))
    mean = graph.add("Clip", mean, -1.0, 1.0)
    deviation = graph.add("Exp", graph.add("Min", log_deviation, 0.0))
    deviation = graph.add("Mul", deviation, _evidence(graph, band.box, inputs))
    width = graph.add("Mul", graph.add("Add", deviation, band.least_deviation), band.reach)
    ends = [graph.add("Clip", graph.add(op, mean, width), -1.0, 1.0) for op in ("Sub", "Add")]
    low, high = (
        graph.add("Add", graph.add("Mul", end, 1 - band.released), bound * band.released)
        for end, bound in zip(ends, (-1.0, 1.0), strict=True)
    )
    radius = graph.add("Mul", graph.add("Sub", high, low), 0.5)
    return graph.add("Add", graph.add("Mean", low, high), graph.add("Mul", radius, squashed))


def supported(graph: Graph, support: Support, inputs: str, logits: str) -> str:
    log_ratios = graph.add("Sub", logits, graph.add("ReduceMax", logits, axes=[1]))
    share = graph.add("Max", _evidence(graph, support.box, inputs), support.released)
    least = graph.add("Min", graph.add("Mul", share, support.least_log_ratio), -TIE)
    return graph.add("Greater", log_ratios, least)


def lower_gains(graph: Graph, support: Support, logits: str, members: list[str]) -> str:
    likeliest = graph.add("ArgMax", logits, axis=1)
    gains = [
        graph.add("Sub", values, graph.add("GatherElements", values, likeliest, axis=1))
        for values in members
    ]
    mean = graph.add("Mean", *gains)
    variance = graph.add("Mean", *(graph.add("Pow", graph.add("Sub", x, mean), 2.0) for x in gains))
    return graph.add("Sub", mean, graph.add("Mul", graph.add("Sqrt", variance), support.pessimism))


def _evidence(graph: Graph, box: LoggedBox, inputs: str) -> str:
    distances = graph.add("Div", graph.add("Abs", graph.add("Sub", inputs, box.centre)), box.radius)
    room = graph.add("Sub", 1 + FADE, graph.add("ReduceMax", distances, axes=[1]))
    return graph.add("Clip", graph.add("Div", room, FADE), 0.0, 1.0)
