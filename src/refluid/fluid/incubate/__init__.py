"""What Fluid had not yet declared stable."""

from refluid.fluid.incubate import data_generator, fleet
