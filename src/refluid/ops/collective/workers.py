"""Ranks in the place of parameter servers: each trains, and each applies every update.

A rank that has no batch for a step takes part in it from wherever it is waiting.
"""

import zlib
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NoReturn

import numpy as np

from refluid.distributed import ranks
from refluid.ops import Context, Op, anything, floats, many, need, sparse
from refluid.ops.collective import exchange
from refluid.ops.collective.shards import Shard
from refluid.values import Scope, SparseRows, Spec, Tensor, dense


@dataclass
class Training:
    """What the workers must know of one program."""

    gradients: list[str]
    update: Callable[[dict[str, Tensor], Scope], object] = field(init=False)  # given their means
    shared: list[str] = field(init=False)  # the variables of which every rank has an equal copy
    sharded: dict[str, Spec] = field(default_factory=dict)  # tables and their optimizer state
    tables: dict[str, str] = field(default_factory=dict)  # by gradient
    dense: set[str] = field(default_factory=set)  # tables that take a gradient for every row


trainings: list[Training] = []
"""Operators name one by its index, which is the same on every rank."""

_workers = count()

NO_SERVERS = (
    "this process was started as a server, but refluid needs no parameter servers: every rank "
    "trains and serves. Start only the workers, with `mpiexec -n N refluid run SCRIPT`"
)


class Worker:
    """This rank's part in one training, in one scope."""

    def __init__(self, training: Training, scope: Scope) -> None:
        self._training, self._scope, self._is_checked = training, scope, False
        self._shards = {name: self._shard(name, spec) for name, spec in training.sharded.items()}
        self._purpose = f"a step of training {next(_workers)}"
        ranks.services[self._purpose] = ranks.Turn.STEP, self._serve

    def step(self, gradients: list[Tensor]) -> list[Tensor]:
        """The mean of the gradients of the ranks that have a batch. A table's is of its shard."""
        parts, note = self._offer([exchange.part_of(gradient) for gradient in gradients])
        return self._mean(parts, ranks.meet(self._purpose, note))

    def _serve(self, notes: list[Any]) -> None:
        means = self._mean(self._offer([None] * len(self._training.gradients))[0], notes)
        self._training.update(dict(zip(self._training.gradients, means)), self._scope)

    def _offer(self, parts: list[Any]) -> tuple[list[Any], list[Any]]:
        offers = [
            self._shards[table].deal(part) if table else (part, exchange.note_on(part))
            for table, part in zip(map(self._training.tables.get, self._training.gradients), parts)
        ]
        return [part for part, _ in offers], [note for _, note in offers]

    def _mean(self, parts: list[Any], notes: list[Any]) -> list[Tensor]:
        self._check_once()
        scale = 1 / sum(note is not None for note in notes)
        tables = [*map(self._training.tables.get, self._training.gradients)]
        of_whole = [[None if t else n and n[i] for i, t in enumerate(tables)] for n in notes]
        means = exchange.sum_parts(parts, of_whole, scale)
        for index, table in enumerate(tables):
            if table:
                counts = [note[index] if note else [0] * ranks.count() for note in notes]
                mean = self._shards[table].collect(parts[index], counts, scale)
                is_dense = table in self._training.dense
                means[index] = dense(mean.to_dense()) if is_dense else mean.tensor()
        return means

    def _check_once(self) -> None:
        """Copies that start out different would stay so, and nothing else would show it."""
        if not self._is_checked:
            self._is_checked, names = True, self._training.shared
            tensors = self._scope.read_all(names)
            sums = [zlib.crc32(np.ravel(t.data).data) if t else 0 for t in tensors]
            for name, theirs in zip(names, zip(*ranks.meet("the first step", sums))):
                need(
                    len(set(theirs)) == 1,
                    f"the ranks start with different values of {name!r}; whatever a script loads "
                    "or sets after the startup program, it must load or set on every rank",
                )

    def _shard(self, name: str, whole: Spec) -> Shard:
        variable = self._scope.find_var(name) or self._scope.var(name)
        if not (isinstance(variable.holder, Shard) and variable.holder.whole == whole):
            variable.holder = Shard(name, whole)
        return variable.holder


class _WorkerOp(Op):
    effects, differentiable = True, False
    training: int

    @property
    def key(self) -> str:
        """The worker's name in the scope."""
        return f"@WORKER@{self.training}"


class c_start_worker(_WorkerOp):
    """Make this rank ready to serve the others from the scope of this run."""

    inputs, outputs = {}, {}

    def infer(self) -> tuple[()]:
        return ()

    def run(self, ctx: Context) -> tuple[()]:
        if not isinstance(ctx.scope, Scope):
            raise NotImplementedError("workers run on the CPU; on GPUs use fleet.collective")
        ctx.scope.var(self.key).holder = Worker(trainings[self.training], ctx.scope)
        ranks.meet("the startup program")
        return ()


class c_mean_gradients(_WorkerOp):
    """Each X, averaged over the ranks that have a batch."""

    inputs, outputs = {"X": many(anything)}, {"Out": many(anything)}

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return len(inputs["X"])

    def infer(self) -> None:
        """A shard's gradient has another shape than its table's."""

    def run(self, x_tensor: list[Tensor], ctx: Context) -> list[Tensor]:
        variable = ctx.scope.find_var(self.key)
        need(variable, "this rank is not a worker yet; run the startup program, after transpiling")
        return variable.holder.step(x_tensor)  # type: ignore[union-attr]


class c_clip_by_norm(Op):
    """X, a shard of a gradient, scaled down if the norm of all its shards is above `max_norm`."""

    inputs, outputs = {"X": sparse(floats)}, {"Out": sparse(floats)}
    effects, differentiable = True, False
    max_norm: float

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x_tensor: Tensor) -> Tensor:
        x = exchange.part_of(x_tensor)
        values = x.values if isinstance(x, SparseRows) else x
        norm = exchange.all_reduce(np.array([np.vdot(values, values)])).item() ** 0.5
        values = values * (self.max_norm / max(norm, self.max_norm))
        return replace(x, values=values).tensor() if isinstance(x, SparseRows) else dense(values)


class c_refuse_to_serve(Op):
    """All that a server's program does."""

    inputs, outputs = {}, {}
    effects, differentiable = True, False

    def infer(self) -> tuple[()]:
        return ()

    def run(self) -> NoReturn:
        raise NotImplementedError(NO_SERVERS)
