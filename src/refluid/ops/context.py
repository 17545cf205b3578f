"""What a kernel can know of the run that it is part of."""

from dataclasses import dataclass, field

from refluid.values import CPUPlace, Place, Scope


@dataclass
class Context:
    scope: Scope = field(default_factory=Scope)
    place: Place = field(default_factory=CPUPlace)
