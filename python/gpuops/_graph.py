"""A traced function as nodes and edges, in the terms of DirectML's DML_GRAPH_DESC."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ._compile import Compiled
from ._device import Device
from ._trace import Arguments, Trace


class Node(NamedTuple):
    op: str
    attributes: str
    input_types: tuple[str, ...]
    output_types: tuple[str, ...]


class InputEdge(NamedTuple):
    graph_input_index: int
    to_node_index: int
    to_node_input_index: int


class IntermediateEdge(NamedTuple):
    from_node_index: int
    from_node_output_index: int
    to_node_index: int
    to_node_input_index: int


class OutputEdge(NamedTuple):
    from_node_index: int
    from_node_output_index: int
    graph_output_index: int


class Graph:
    """What ``trace`` returns. In a notebook it draws itself, if the ``notebook`` extra is there.

    It has ``input_count``, ``output_count``, and four lists of named tuples:

    - ``nodes``: (op, attributes, input_types, output_types), each after those that it reads from
    - ``input_edges``: (graph_input_index, to_node_index, to_node_input_index)
    - ``intermediate_edges``: (from_node_index, from_node_output_index, to_node_index,
      to_node_input_index)
    - ``output_edges``: (from_node_index, from_node_output_index, graph_output_index)

    The inputs are the array arguments, in order, and then what else the ops were given: numbers
    computed from the arguments, and arrays that the function closes over. A result that is an input
    gets an "identity" node, since an edge cannot join the two.
    """

    def __init__(self, function: Callable[..., Any], example_args: tuple[Any, ...]) -> None:
        self._function = function
        self._name = str(getattr(function, "__name__", type(function).__name__))
        self._trace = Trace(function, Arguments(example_args, {}))
        self._types, self._inputs, nodes, outputs = self._trace.native.describe()
        self.input_count = len(self._inputs)
        self.output_count = len(outputs)
        self.nodes: list[Node] = []
        self.input_edges: list[InputEdge] = []
        self.intermediate_edges: list[IntermediateEdge] = []
        self.output_edges: list[OutputEdge] = []

        self._input_index = {value: index for index, value in enumerate(self._inputs)}
        self._producers: dict[int, tuple[int, int]] = {}
        for node in nodes:
            self._add_node(*node)
        for index, value in enumerate(outputs):
            if value not in self._producers:
                self._add_node("identity", "", [value], [value])
            self.output_edges.append(OutputEdge(*self._producers[value], index))

    def _add_node(self, op: str, attributes: str, inputs: list[int], outputs: list[int]) -> None:
        index = len(self.nodes)
        for port, value in enumerate(inputs):
            if value in self._input_index:
                self.input_edges.append(InputEdge(self._input_index[value], index, port))
            else:
                edge = IntermediateEdge(*self._producers[value], index, port)
                self.intermediate_edges.append(edge)
        for port, value in enumerate(outputs):
            self._producers[value] = (index, port)
        types = (tuple(self._types[value] for value in values) for values in (inputs, outputs))
        self.nodes.append(Node(op, attributes, *types))

    def compile(self, device: str | Device | None = None) -> Compiled[..., Any]:
        """The graph as a function, which runs on ``device`` or else where its arguments live."""
        name = None if device is None else str(Device(device))
        return Compiled(self._function, device=name, first_trace=self._trace)

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        lines = [f"label={_quote(self._name)}", *_DOT_STYLE]
        for index, value in enumerate(self._inputs):
            label = _quote(f"input {index}", self._types[value])
            lines.append(f"input{index} [label={label}, {_DOT_PORT}]")
        for index, node in enumerate(self.nodes):
            label = _quote(node.op, *node.output_types)
            lines.append(f"node{index} [label={label}, tooltip={_quote(node.attributes)}]")
        lines += [f"input{source} -> node{target}" for source, target, _ in self.input_edges]
        lines += [f"node{edge[0]} -> node{edge[2]}" for edge in self.intermediate_edges]
        for source, _, index in self.output_edges:
            lines.append(f'output{index} [label="output {index}", {_DOT_PORT}]')
            lines.append(f"node{source} -> output{index}")
        return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"

    def _repr_svg_(self) -> str:
        """What a notebook shows."""
        import pygraphviz  # To see the picture: pip install pygraphviz

        picture: bytes = pygraphviz.AGraph(string=self.to_dot()).draw(format="svg", prog="dot")
        return picture.decode()

    def __repr__(self) -> str:
        counts = f"inputs={self.input_count}, nodes={len(self.nodes)}, outputs={self.output_count}"
        return f"<Graph of {self._name}: {counts}>"


_DOT_STYLE = (
    "graph [labelloc=t, fontname=Helvetica, ranksep=0.3]",
    'node [shape=box, style=filled, fillcolor="#dbe9f6", fontname=Helvetica, fontsize=11]',
)
_DOT_PORT = 'style="filled,rounded", fillcolor="#eeeeee"'
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def _quote(*lines: str) -> str:
    # SVG cannot hold control characters, so they are spelled as Python spells them.
    spelled = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines)
    return '"' + "\\n".join(line.translate(_DOT_ESCAPES) for line in spelled) + '"'


def trace(f: Callable[..., Any], *example_args: Any) -> Graph:
    """The ``Graph`` of the ops that ``f`` calls on arguments of these shapes and types.

    As under ``compile``, it is a TypeError for ``f`` to branch on an array's contents.
    """
    return Graph(f, example_args)
