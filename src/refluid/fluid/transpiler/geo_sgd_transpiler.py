"""The transpiler whose workers met only now and then. Here they meet at every step."""

import copy

from refluid.fluid.transpiler.distribute_transpiler import (
    DistributeTranspiler,
    DistributeTranspilerConfig,
)


class GeoSgdTranspiler(DistributeTranspiler):
    """A DistributeTranspiler with `geo_sgd_mode`."""

    def __init__(self, config: DistributeTranspilerConfig | None = None) -> None:
        super().__init__(copy.copy(config))
        self.config.geo_sgd_mode = True
