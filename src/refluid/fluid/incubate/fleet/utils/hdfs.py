"""A client for HDFS, which refluid lacks. Scripts may make one, as long as they do not use it."""

import os
from collections.abc import Sequence
from typing import Any, NoReturn

from refluid.fluid.incubate.fleet.base.fleet_base import share_of

__all__ = ["HDFSClient"]


def refuse(path: Any) -> NoReturn:
    """Raise the error that every use of HDFS gives."""
    raise NotImplementedError(
        f"cannot reach {path!r}: refluid has no HDFS client. Use local files or a mounted folder, "
        "and copy them with `hadoop fs -get` and `hadoop fs -put`"
    )


class HDFSClient:
    """Only the static methods work."""

    def __init__(self, hadoop_home: str, configs: dict[str, str]) -> None:
        pass

    @staticmethod
    def make_local_dirs(local_path: str) -> None:
        """Make a folder on this machine, and its parents."""
        os.makedirs(local_path, exist_ok=True)

    @staticmethod
    def split_files(files: list[Any], trainer_id: int, trainers: int) -> list[Any]:
        """One worker's share of a list."""
        return share_of(files, trainer_id, trainers)

    def cat(self, hdfs_path: str | None = None) -> NoReturn:
        """An error."""
        refuse(hdfs_path)

    is_exist = is_dir = is_file = delete = makedirs = ls = cat

    def lsr(self, hdfs_path: str, excludes: Sequence[str] = ()) -> NoReturn:
        """An error."""
        refuse(hdfs_path)

    def rename(self, hdfs_src_path: str, hdfs_dst_path: str, overwrite: bool = False) -> NoReturn:
        """An error."""
        refuse(hdfs_src_path)

    def download(
        self,
        hdfs_path: str,
        local_path: str,
        multi_processes: int = 5,
        overwrite: bool = False,
        retry_times: int = 5,
    ) -> NoReturn:
        """An error."""
        refuse(hdfs_path)

    upload = download

    def upload_dir(self, dest_dir: str, local_dir: str, overwrite: bool = False) -> NoReturn:
        """An error."""
        refuse(dest_dir)
