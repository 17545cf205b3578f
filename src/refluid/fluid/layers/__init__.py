"""Functions that add operators to the default program, or run them in imperative mode."""

from refluid.fluid.layers.channels import *
from refluid.fluid.layers.control_flow import *
from refluid.fluid.layers.dense import *
from refluid.fluid.layers.elementwise import *
from refluid.fluid.layers.files import *
from refluid.fluid.layers.inputs import *
from refluid.fluid.layers.lookup import *
from refluid.fluid.layers.recurrent import *
from refluid.fluid.layers.tagging import *
from refluid.fluid.layers.creation import *
from refluid.fluid.layers.sampling import *
from refluid.fluid.layers.shaping import *
from refluid.fluid.layers.slicing import *
from refluid.fluid.layers.activations import *
from refluid.fluid.layers.products import *
from refluid.fluid.layers.reductions import *
from refluid.fluid.layers.searching import *
from refluid.fluid.layers.sequence_lod import *
from refluid.fluid.layers.learning_rate_scheduler import *
from refluid.fluid.layers.readers import *
from refluid.fluid.layers.convolutions import *
from refluid.fluid.layers.normalization import *
from refluid.fluid.layers.pooling import *
from refluid.fluid.layers.resizing import *
