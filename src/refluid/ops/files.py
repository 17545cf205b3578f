"""Operators that save and load tensors. The functions of `fluid.io` do not go through them."""

from pathlib import Path

import numpy as np

from refluid.formats.folder import Snapshot, load_files, save_file
from refluid.formats.tensors import read_tensors, write_tensors
from refluid.ir import Long, Longs, VarDesc, need
from refluid.ops.definition import Op
from refluid.ops.shapes import size
from refluid.ops.slots import many, sparse, tensors
from refluid.values import Spec, Tensor, dense


class _Save(Op):
    outputs = {}
    effects, differentiable = True, False
    file_path: str
    overwrite: bool = True
    save_as_fp16: bool = False

    def infer(self) -> tuple[()]:
        return ()

    def write(self, saved: list[Tensor]) -> tuple[()]:
        path = Path(self.file_path)
        need(self.overwrite or not path.exists(), f"{path} exists, and overwrite is False")
        saved = [_halved(tensor) if self.save_as_fp16 else tensor for tensor in saved]
        save_file(path, lambda file: write_tensors(file, saved))
        return ()


class save(_Save):
    """Write X to a file."""

    inputs = {"X": sparse(tensors)}

    def run(self, x_tensor: Tensor) -> tuple[()]:
        return self.write([x_tensor])


class save_combine(_Save):
    """Write the tensors X to one file, in this order."""

    inputs = {"X": many(tensors)}
    save_to_memory: bool = False

    def run(self, x_tensor: list[Tensor]) -> tuple[()]:
        if self.save_to_memory:
            raise NotImplementedError("save_to_memory: use fluid.io.save_vars with dirname=None")
        return self.write(x_tensor)


class _Load(Op):
    inputs = {}
    effects, differentiable = True, False
    file_path: str
    load_as_fp16: bool = False

    def infer(self) -> None:
        """Only the file knows, so the outputs stay as they were declared."""

    def read(self, count: int, combined: bool) -> list[Tensor]:
        path, variables = Path(self.file_path), [VarDesc(f"Out[{i}]") for i in range(count)]

        def read_file(files: Snapshot) -> list[Tensor]:
            with files.open(path.parent, path.name) as file:
                return read_tensors(file, str(path), variables, combined)

        return [_halved(t) if self.load_as_fp16 else t for t in load_files(read_file)]


class load(_Load):
    """Read a tensor from a file, or with `seek` the part of that `shape` from that element on."""

    seek: Long = Long(-1)
    shape: Longs = Longs()

    def run(self) -> Tensor:
        [tensor] = self.read(1, combined=False)
        if self.seek < 0:
            return tensor
        part = tensor.data.ravel()[self.seek :][: size(self.shape)]
        need(part.size == size(self.shape), f"{self.file_path} ends inside the part {self.shape}")
        return dense(part.reshape(self.shape))


class load_combine(_Load):
    """Read every tensor of a combined file."""

    outputs = {"Out": many(tensors)}
    model_from_memory: bool = False

    def run(self, out_spec: list[Spec | None]) -> list[Tensor]:
        if self.model_from_memory:
            raise NotImplementedError("model_from_memory: use fluid.io.load_vars with dirname=None")
        return self.read(len(out_spec), combined=True)


def _halved(tensor: Tensor) -> Tensor:
    is_dense = isinstance(tensor.data, np.ndarray)
    return dense(tensor.data.astype(np.float16), tensor.spec.lod) if is_dense else tensor
