"""Protobuf classes for Fluid's files. Each module loads protobuf, so waits until it is used."""

from importlib import import_module
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name not in ("data_feed_pb2", "framework_pb2"):
        raise AttributeError(f"refluid does not have fluid.proto.{name} yet")
    return import_module(f"{__name__}.{name}")
