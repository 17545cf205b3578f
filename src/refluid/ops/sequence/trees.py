"""Convolution over trees (Mou and others, 2016)."""

import numpy as np

from refluid.ops import Op, fits, floats, ints, need, same_dtype, shapes_fit
from refluid.ops.sequence.segments import scatter_sum
from refluid.ops.tagging.tokens import need_within
from refluid.values import Array, Level, Spec
from refluid.values.device import on_host
from refluid.values.lod import Indices


class tree_conv(Op):
    """For each node, a sum over it and its descendants less than `max_depth` below.

    Each is multiplied by a mix of Filter's left, right and top weights, by its depth and its
    place among its siblings. EdgeSet lists (parent, child) pairs, counted from 1, until a zero.
    """

    inputs = {"NodesVector": floats, "EdgeSet": ints, "Filter": floats}
    linear = "separately"
    max_depth: int = 2

    def infer(self, nodes_vector: Spec, edge_set: Spec, filter: Spec) -> Spec:
        same_dtype(nodes_vector, filter)
        need(self.max_depth > 0, f"max_depth is {self.max_depth}, but must be positive")
        need(nodes_vector.ndim == 3, "NodesVector must be [trees, nodes, features]")
        trees, nodes, features = nodes_vector.shape
        need(shapes_fit(edge_set.shape, [trees, -1, 2]), "EdgeSet must be [trees, edges, 2]")
        need(
            filter.ndim == 4 and fits(filter.shape[0], features) and fits(filter.shape[1], 3),
            f"Filter must be [{features}, 3, output_size, num_filters]",
        )
        return nodes_vector.replace([trees, nodes, *filter.shape[2:]], lod=())

    def links(self, edge_set: Array, like: Array) -> tuple[Indices, Indices, Array]:
        """Pairs of a node and one in its window, numbered across the batch, and their mixes."""
        (trees, capacity), edge_set = like.shape[:2], on_host(edge_set)
        listed = np.logical_and.accumulate((edge_set != 0).all(2), 1)
        need_within("a node's number", edge_set[listed], capacity)
        parents, children = (edge_set + (np.arange(trees) * capacity - 1)[:, None, None])[listed].T
        need(len(np.unique(children)) == len(children), "in EdgeSet, a node has two parents")

        families = Level.from_lengths(np.bincount(parents))
        siblings = families.lengths[families.owners]
        parent, side = np.full(trees * capacity, -1), np.zeros(trees * capacity)
        parent[children] = parents
        side[children[np.argsort(parents, kind="stable")]] = np.where(
            siblings > 1, families.positions / np.maximum(siblings - 1, 1), 0.5
        )

        present = (np.arange(capacity) <= listed.sum(1)[:, None]).ravel()
        present[parents] = present[children] = True
        roots = members = np.flatnonzero(present)
        found = []
        for depth in range(min(self.max_depth, max(capacity, 1))):
            below = depth / self.max_depth
            left = below * side[members]
            mix = np.stack([left, below * (1 - left), np.full_like(left, 1 - below)], 1)
            found.append((roots, members, mix))
            roots, members = parent[roots][parent[roots] >= 0], members[parent[roots] >= 0]
        roots, members, mix = map(np.concatenate, zip(*found))
        return roots, members, mix.astype(like.dtype)[:, None]

    def windows(self, nodes: Array, edge_set: Array) -> Array:
        """`[trees, nodes, features, 3]`."""
        roots, members, mix = self.links(edge_set, nodes)
        rows = nodes.reshape(-1, nodes.shape[2], 1)
        return scatter_sum(rows[members] * mix, roots, len(rows)).reshape(*nodes.shape, 3)

    def run(self, nodes_vector: Array, edge_set: Array, filter: Array) -> Array:
        return np.tensordot(self.windows(nodes_vector, edge_set), filter, 2)

    def backward(
        self, nodes_vector: Array, edge_set: Array, filter: Array, d_out: Array
    ) -> tuple[Array, Array]:
        roots, members, mix = self.links(edge_set, nodes_vector)
        d_windows = np.tensordot(d_out, filter, ([2, 3], [2, 3])).reshape(-1, len(filter), 3)
        d_nodes = scatter_sum((d_windows[roots] * mix).sum(2), members, len(d_windows))
        d_filter = np.tensordot(self.windows(nodes_vector, edge_set), d_out, ([0, 1], [0, 1]))
        return d_nodes.reshape(nodes_vector.shape), d_filter
