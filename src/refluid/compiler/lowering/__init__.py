"""From a block to a graph, with its gradient operators expanded and its sub-blocks as loops."""

from refluid.compiler.lowering.blocks import lower

__all__ = ["lower"]
