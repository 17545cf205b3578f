"""Fluid's collective operators. All rings are the whole job, and every exchange is synchronous."""

from refluid.ops import Op, Value, anything, apply, maybe_unset, need, numbers, optional, slots
from refluid.ops.collective import exchange
from refluid.values import Array, Spec


class _Collective(Op):
    """It runs even where nothing reads its result, since another rank may wait for it."""

    inputs, outputs = {"X": numbers}, {"Out": numbers}
    effects, differentiable = True, False

    def infer(self, x: Spec) -> Spec:
        return x


class _Reduce(_Collective):
    """Every rank gets the ranks' X combined, element by element."""

    reduction = "sum"

    def run(self, x: Array) -> Array:
        return exchange.all_reduce(x, self.reduction)


for _name in exchange.REDUCTIONS[1:]:
    _Reduce.variant(f"c_allreduce_{_name}", reduction=_name)


class c_allreduce_sum(_Reduce):
    """The sum of the ranks' X."""

    differentiable = True

    def grad(self, d_out: Value) -> Value:
        return apply("c_allreduce_sum", X=d_out)


class allreduce(_Collective):
    """The older form, which numbers the reductions: sum, product, maximum, minimum."""

    reduce_type: int = 0

    def infer(self, x: Spec) -> Spec:
        need(0 <= self.reduce_type <= 3, f"reduce_type is {self.reduce_type}, but must be 0 to 3")
        return x

    def run(self, x: Array) -> Array:
        return exchange.all_reduce(x, exchange.REDUCTIONS[self.reduce_type])


class c_broadcast(_Collective):
    """Every rank gets the X of rank `root`."""

    inputs, outputs = {"X": slots.tensors}, {"Out": slots.tensors}
    root: int = 0

    def run(self, x: Array) -> Array:
        return exchange.broadcast(x, self.root)


c_broadcast.variant("broadcast")


class c_allgather(_Collective):
    """The ranks' X, end to end along the first axis."""

    inputs, outputs = {"X": slots.tensors}, {"Out": slots.tensors}
    differentiable = True
    nranks: int

    def infer(self, x: Spec) -> Spec:
        need(self.nranks > 0, f"nranks is {self.nranks}, but must be positive")
        return x.replace([max(x.shape[0] * self.nranks, -1), *x.shape[1:]], lod=())

    def run(self, x: Array) -> Array:
        exchange.need_ranks(self.nranks)
        return exchange.all_gather(x)

    def grad(self, d_out: Value) -> Value:
        return apply("c_reducescatter", X=d_out, nranks=self.nranks)


class c_reducescatter(_Collective):
    """Rank r gets share r of the rows of the sum of the ranks' X."""

    differentiable = True
    nranks: int = 1

    def infer(self, x: Spec) -> Spec:
        rows, ranks = x.shape[0], self.nranks
        need(
            ranks > 0 and (rows < 0 or not rows % ranks), f"{ranks} ranks cannot share {rows} rows"
        )
        return x.replace([max(rows // ranks, -1), *x.shape[1:]], lod=())

    def run(self, x: Array) -> Array:
        exchange.need_ranks(self.nranks)
        return exchange.reduce_scatter(x)

    def grad(self, d_out: Value) -> Value:
        return apply("c_allgather", X=d_out, nranks=self.nranks)


class c_sync_calc_stream(Op):
    """X as it is: an exchange has ended by the time that its operator returns."""

    inputs = {"X": slots.tensors}
    views, differentiable = True, False

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: Array) -> Array:
        return x


c_sync_calc_stream.variant("c_sync_comm_stream")


class c_comm_init(Op):
    """Checks the size of the job. MPI has already connected the ranks."""

    inputs, outputs = {"X": optional(maybe_unset(anything))}, {}
    effects, differentiable = True, False
    nranks: int = 0

    def infer(self) -> tuple[()]:
        return ()

    def run(self) -> tuple[()]:
        if self.nranks:
            exchange.need_ranks(self.nranks)
        return ()


c_comm_init.variant("c_comm_init_all")
c_comm_init.variant("c_gen_nccl_id")
