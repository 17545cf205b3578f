"""Parts of Fluid that refluid lacks. They can be imported, so that a script which only mentions
them still runs, and any use raises an error that says what is missing.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from refluid.fluid.spellings import also_import_as

NO_SERVERS = (
    "refluid has neither PSLib nor the machinery of servers. Train under mpiexec, with "
    "fluid.incubate.fleet.parameter_server.distribute_transpiler"
)
_NO_COMPRESSION = "refluid has only its successors, PaddleSlim and contrib.slim.quantization"
_NO_OLD_DECODER = "refluid has only its successor, layers.dynamic_decode"
_NO_INTERNALS = "refluid lacks this part of Fluid's own machinery"
_NO_DRAWING = "refluid draws a program with debugger.draw_block_graphviz"

# For each reason, the modules that it stands for: "submodules | names". A submodule is another
# name for its package. Parents come before their children.
_MODULES = {
    NO_SERVERS: {
        "communicator": "| Communicator",
        "device_worker": "| DeviceWorker DownpourSGD DownpourSGDOPT Hogwild Section",
        "distributed": "fleet helper ps_instance | FileSystem Fleet MPIHelper PaddlePSInstance",
        "incubate.fleet.parameter_server.pslib": """node optimizer_factory ps_pb2 | DistributedAdam
            DownpourOptimizer DownpourServer DownpourWorker PSLib fleet fleet_embedding""",
        "incubate.fleet.utils.fleet_util": "| FleetUtil",
        "incubate.fleet.utils.utils": """| check_pruned_program_vars check_saved_vars_try_dump
            graphviz load_program parse_program program_type_trans save_program""",
        "trainer_desc": "| DistMultiTrainer MultiTrainer PipelineTrainer TrainerDesc",
        "trainer_factory": "| FetchHandlerMonitor TrainerFactory",
        "transpiler.details": """checkport program_utils ufind vars_distributed | UnionFind
            VarDistributed VarStruct VarsDistributed delete_ops find_op_by_input_arg
            find_op_by_output_arg program_to_code wait_server_ready""",
    },
    _NO_COMPRESSION: {
        "contrib.slim": "| Compressor ConfigFactory Context Strategy",
        "contrib.slim.core": """compressor config strategy |
            Compressor ConfigFactory Context Strategy""",
        "contrib.slim.distillation": """distillation_strategy distiller |
            DistillationStrategy FSPDistiller L2Distiller SoftLabelDistiller""",
        "contrib.slim.graph": """executor graph_wrapper |
            GraphWrapper OpWrapper SlimGraphExecutor VarWrapper""",
        "contrib.slim.nas": """controller_server light_nas_strategy search_agent search_space |
            ControllerServer LightNASStrategy SearchAgent SearchSpace""",
        "contrib.slim.prune": """auto_prune_strategy prune_strategy pruner | AutoPruneStrategy
            PruneStrategy Pruner SensitivePruneStrategy StructurePruner UniformPruneStrategy""",
        "contrib.slim.quantization": """mkldnn_post_training_strategy qat2_int8_mkldnn_pass
            qat_int8_mkldnn_pass quantization_strategy | MKLDNNPostTrainingQuantStrategy
            Qat2Int8MkldnnPass QatInt8MkldnnPass QuantizationStrategy""",
        "contrib.slim.searcher": "controller | EvolutionaryController SAController",
    },
    _NO_OLD_DECODER: {
        "contrib.decoder": """beam_search_decoder |
            BeamSearchDecoder InitState StateCell TrainingDecoder""",
    },
    _NO_DRAWING: {
        "graphviz": "| Graph GraphPreviewGenerator",
        "net_drawer": "| draw_graph",
    },
    _NO_INTERNALS: {
        "multiprocess_utils": "| CleanupFuncRegistrar",
    },
}
# Names that modules of ours lack. `from module import name` finds them, and `hasattr` does not.
_NAMES = {
    NO_SERVERS: {
        "": "DistMultiTrainer MultiTrainer PipelineTrainer TrainerDesc",
    },
    _NO_COMPRESSION: {"contrib": "Compressor"},
    _NO_OLD_DECODER: {"contrib": "BeamSearchDecoder InitState StateCell TrainingDecoder"},
    _NO_INTERNALS: {"op": "CondOp DynamicRecurrentOp OpDescCreationMethod RecurrentOp"},
}


class MissingAttribute(NotImplementedError, AttributeError):
    """An attribute of a placeholder. `hasattr` is false for it."""


class Placeholder(type):
    """Stands for a class, a function or an object. It may be subclassed, but not used."""

    _message: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(cls._message)

    __iter__ = __contains__ = __getitem__ = __call__

    def __getattr__(cls, name: str) -> NoReturn:
        raise MissingAttribute(cls._message)


def placeholder(module: str, name: str, reason: str) -> Placeholder:
    """What stands for a name of one of Fluid's modules."""
    message = f"{module.removeprefix('refluid.')}.{name} cannot be used: {reason}"
    return Placeholder(name, (), {"_message": message, "__module__": module, "__doc__": message})


def install(root: str) -> None:
    """Make the modules and names of the tables importable from the package `root`."""
    for reason, modules in _MODULES.items():
        for path, contents in modules.items():
            submodules, names = contents.split("|")
            module = _package(f"{root}.{path}")
            vars(module).update({n: placeholder(module.__name__, n, reason) for n in names.split()})
            also_import_as(module, module, submodules)
    for reason, modules in _NAMES.items():
        for path, names in modules.items():
            owner = f"{root}.{path}".rstrip(".")
            for name in names.split():
                # Where an attribute is missing, `from owner import name` looks in `sys.modules`.
                sys.modules[f"{owner}.{name}"] = placeholder(owner, name, reason)  # type: ignore[assignment]


def _package(name: str) -> ModuleType:
    if name not in sys.modules:
        parent, _, child = name.rpartition(".")
        package = sys.modules[name] = ModuleType(name, "Placeholders for what refluid lacks.")
        package.__spec__, package.__path__ = ModuleSpec(name, None, is_package=True), []
        setattr(import_module(parent), child, package)
    return sys.modules[name]
