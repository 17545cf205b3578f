"""Loaders, which prepare batches while the program runs."""

from refluid.fluid.dataloader import default_collate_fn
from refluid.fluid.reader.generators import GeneratorLoader, PyReader
from refluid.fluid.reader.loader import DataLoader
