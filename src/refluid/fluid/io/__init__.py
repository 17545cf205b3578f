"""Saving and loading, and feeding data in."""

from refluid.fluid.dataloader import BatchSampler, Dataset, default_collate_fn
from refluid.fluid.io.inference_model import (
    append_fetch_ops,
    load_inference_model,
    prepend_feed_ops,
    save_inference_model,
)
from refluid.fluid.io.state import load, load_program_state, save, set_program_state
from refluid.fluid.io.variables import (
    _clone_var_in_block_,
    get_parameter_value,
    get_parameter_value_by_name,
    get_program_parameter,
    get_program_persistable_vars,
    is_belong_to_optimizer,
    is_parameter,
    is_persistable,
    load_params,
    load_persistables,
    load_vars,
    save_params,
    save_persistables,
    save_vars,
)
from refluid.fluid.reader import DataLoader, PyReader
from refluid.fluid.reader_decorators import *
