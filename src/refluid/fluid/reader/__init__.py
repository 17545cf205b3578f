"""Loaders, which prepare batches while the program runs."""

from refluid.fluid.reader.generators import GeneratorLoader, PyReader
from refluid.fluid.reader.loader import DataLoader
