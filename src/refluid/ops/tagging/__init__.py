"""Giving each token of a sequence a tag, and scoring the result."""

from refluid.ops.tagging import chunks, crf

__all__ = ["chunks", "crf"]
