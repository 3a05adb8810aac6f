"""A blast radius, laid out from left to right."""

from collections import defaultdict
from dataclasses import dataclass

from dq_platform.history.impact import Impact, Reached

BOX_WIDTH, BOX_HEIGHT = 216, 62
_ACROSS, _DOWN = BOX_WIDTH + 56, BOX_HEIGHT + 16


@dataclass(frozen=True)
class Node:
    """A table's box in the graph."""

    reached: Reached
    x: int
    y: int


@dataclass(frozen=True)
class Graph:
    """The tables that a corruption window has reached, laid out for an SVG."""

    nodes: list[Node]
    edges: list[str]
    """SVG paths."""
    width: int
    height: int
    box: tuple[int, int] = (BOX_WIDTH, BOX_HEIGHT)


def _edge(source: Node, target: Node) -> str:
    x1, y1, x2, y2 = source.x + BOX_WIDTH, source.y + BOX_HEIGHT // 2, target.x - 3, target.y + BOX_HEIGHT // 2
    return f"M{x1} {y1}C{x1 + 28} {y1} {x2 - 28} {y2} {x2} {y2}"


def of(impact: Impact) -> Graph:
    """Lays out the graph. `impact.reached` has each table before whatever is made from it."""
    tables: dict[str, Node] = {}
    rows_taken: dict[int, set[int]] = defaultdict(set)
    nodes, edges = [], []
    for each in impact.reached:
        sources = [tables[name] for name in each.through if name in tables]
        x = max((source.x + _ACROSS for source in sources), default=1)
        y = min((source.y for source in sources), default=1)
        while y in rows_taken[x]:
            y += _DOWN
        rows_taken[x].add(y)
        nodes.append(node := Node(each, x, y))
        edges += [_edge(source, node) for source in sources]
        if each.kind != "consumer":  # one may be named like a table
            tables[each.name] = node
    right, bottom = max((node.x for node in nodes), default=0), max((node.y for node in nodes), default=0)
    return Graph(nodes, edges, right + BOX_WIDTH + 1, bottom + BOX_HEIGHT + 1)
