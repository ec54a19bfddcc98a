"""Sorts shapes into classes that fit the same pools, so that the pools are tried once for each class.

Jobs that size their own memory bring thousands of shapes, but a cluster has few sizes of node. If its nodes have 4, 8
or 16 CPUs, then a pod of 5 fits exactly those that a pod of 7 does.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence

from scaling.model.jobs import Shape
from scaling.planner.scheduling.node_template import NodeTemplate

# `Resources` begins with five plain amounts: CPUs, memory, GPUs, disk and pod slots.
_AMOUNTS = 5
_MAX_CLASSES = 4096

Templates = frozenset[NodeTemplate]


class ShapeClasses:
    """It lasts as long as its `PoolLayout`."""

    def __init__(self, templates: Sequence[NodeTemplate]) -> None:
        # For each resource, the amounts that new nodes have, in order. Zero parts a pod that asks for none from others.
        rooms = [template.room[:_AMOUNTS] for template in templates]
        self._steps = [sorted({0, *amounts}) for amounts in zip(*rooms, strict=True)]
        self._repelled = frozenset(key for template in templates for key in template.repels)
        self._templates: dict[Hashable, Templates] = {}
        self._pods_per_node: dict[Shape, dict[NodeTemplate, int]] = {}

    def pods_per_node(self, shape: Shape) -> dict[NodeTemplate, int]:
        """How many such pods each new node takes, as far as that has been asked. The caller adds to it."""
        if len(self._pods_per_node) >= _MAX_CLASSES:
            self._pods_per_node.clear()
        return self._pods_per_node.setdefault(shape, {})

    def templates_for(self, shape: Shape, try_all: Callable[[Shape], Templates]) -> Templates:
        """The new nodes that could run the shape. `try_all` is asked for the first shape of each class."""
        key = self._class_of(shape)
        templates = self._templates.get(key)
        if templates is None:
            if len(self._templates) >= _MAX_CLASSES:
                self._templates.clear()
            templates = try_all(shape)
            self._templates[key] = templates
        return templates

    def _class_of(self, shape: Shape) -> Hashable:
        needs = shape.resources
        steps = tuple(map(bisect_left, self._steps, needs[:_AMOUNTS]))
        clashes = shape.repels, shape.carries & self._repelled
        return steps, needs.extended, needs.claims, shape.resources_by_size, shape.constraints, clashes
