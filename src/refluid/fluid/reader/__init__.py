"""Loaders, which prepare batches while the program runs."""

from refluid.fluid.dataloader import default_collate_fn
from refluid.fluid.reader.batches import Loader as DataLoaderBase
from refluid.fluid.reader.generators import GeneratorLoader, PyReader
from refluid.fluid.reader.loader import DataLoader, DatasetLoader

DygraphGeneratorLoader = GeneratorLoader


def keep_data_loader_order(*keep: bool) -> bool | None:
    """True if it is asked. Setting it has no effect: places always get their batches in order."""
    return None if keep else True
