"""Training straight from slot files."""

from refluid.fluid.dataset.datasets import (
    DatasetBase,
    DatasetFactory,
    InMemoryDataset,
    QueueDataset,
)
