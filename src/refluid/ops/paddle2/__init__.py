"""The operators that Paddle 2 added or respelled, as far as inference models need them."""

from refluid.ops.paddle2 import arithmetic, images, picking, sequences, shaping
