"""Operators in single-assignment form, and the tools that every pass shares."""

from refluid.autodiff.dataflow import Symbol
from refluid.compiler.graph.loops import Body, loop, with_bodies
from refluid.compiler.graph.nodes import Graph, Node
from refluid.compiler.graph.use_def import UseDef

__all__ = ["Body", "Graph", "Node", "Symbol", "UseDef", "loop", "with_bodies"]
