"""Fluid's modules outside `paddle.fluid` that refluid lacks. They import, and their use raises."""

from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from refluid.fluid.placeholders import placeholder

_NO_CPP = "refluid has no C++ headers or libraries. Write the operator in Python, with refluid.Op"
_NO_IMAGE_TOOLS = "refluid lacks these image tools. Use paddle.dataset.image, Pillow or OpenCV"
_NO_CLUSTER_TOOLS = "refluid starts ranks with mpiexec, through paddle.distributed.launch"
_NO_SAMPLER = "refluid shares batches out with fluid.contrib.reader.distributed_batch_reader"
_JITTERS = "BrightnessTransform ColorJitter ContrastTransform HueTransform SaturationTransform"
_EMPTY = "", ""  # as it is in Fluid

# Each module's reason and names.
_MODULES = {
    "paddle.device": _EMPTY,
    "paddle.distributed.cloud_utils": (_NO_CLUSTER_TOOLS, "get_cloud_cluster get_trainers_num"),
    "paddle.distributed.utils": (
        _NO_CLUSTER_TOOLS,
        """Cluster Hdfs JobServer Pod Trainer TrainerProc add_arguments find_free_ports get_cluster
        get_host_name_ip get_logger start_local_trainers terminate_local_procs
        watch_local_trainers""",
    ),
    "paddle.distribution": _EMPTY,
    "paddle.incubate": _EMPTY,
    "paddle.incubate.hapi": _EMPTY,
    "paddle.incubate.hapi.distributed": (_NO_SAMPLER, "DistributedBatchSampler"),
    "paddle.incubate.hapi.vision": (_NO_IMAGE_TOOLS, _JITTERS),
    "paddle.incubate.hapi.vision.transforms": (_NO_IMAGE_TOOLS, _JITTERS),
    "paddle.regularizer": _EMPTY,
    "paddle.sysconfig": (_NO_CPP, "get_include get_lib"),
    "paddle.utils.image_util": (
        _NO_IMAGE_TOOLS,
        """ImageTransformer crop_img decode_jpeg flip load_image load_meta oversample preprocess_img
        resize_image""",
    ),
    "paddle.utils.profiler": _EMPTY,
}


def find_spec(name: str) -> ModuleSpec | None:
    """How to import one of these modules, or None if the name is not among them."""
    if name not in _MODULES:
        return None
    return ModuleSpec(name, _Loader(), is_package=bool(_children(name)))  # type: ignore[arg-type]


def _children(package: str) -> list[str]:
    return [name for name in _MODULES if name.rpartition(".")[0] == package]


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves Python to make the module."""

    def exec_module(self, module: ModuleType) -> None:
        reason, names = _MODULES[module.__name__]
        vars(module).update({n: placeholder(module.__name__, n, reason) for n in names.split()})
        for child in _children(module.__name__):
            import_module(child)

    def get_code(self, name: str) -> None:
        """For `python -m`."""
        raise ImportError(f"{name} cannot be run: {_MODULES[name][0] or 'it is empty'}")
