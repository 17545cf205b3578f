"""The GPU's kernels, by operator. Importing a module registers its own."""

from refluid.backends.cuda.kernels import pointwise, recurrences, sources
