"""Transpilers for jobs that never had servers."""

from refluid.distributed import ranks
from refluid.fluid import across_ranks
from refluid.fluid.framework import Program, default_main_program, default_startup_program


class GradAllReduce:
    """The ranks average their gradients."""

    def __init__(self, nrings: int = 2) -> None:
        self.nrings = nrings

    def transpile(
        self,
        startup_program: Program | None,
        main_program: Program | None,
        rank: int,
        endpoints: str | list[str],
        current_endpoint: str,
        wait_port: bool,
    ) -> None:
        """Rewrite both programs, for as many ranks as there are endpoints."""
        ranks.join()
        self.nranks = len(endpoints.split(",") if isinstance(endpoints, str) else endpoints)
        across_ranks.start_equal(startup_program or default_startup_program())
        self._share(main_program or default_main_program())

    def _share(self, program: Program) -> None:
        across_ranks.share_gradients(program, self.nranks, average=True)


class LocalSGD(GradAllReduce):
    """Each rank updates its own parameters, which are then averaged."""

    def _share(self, program: Program) -> None:
        names = (param.name for param in program.all_parameters() if param.trainable)
        across_ranks.share_parameters(program, self.nranks, names)
