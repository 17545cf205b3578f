"""The earlier client for HDFS. Any use of it is an error."""

from typing import Any, NoReturn

from refluid.fluid.incubate.fleet.utils import hdfs

__all__ = ["HDFSClient", "multi_download", "multi_upload"]


class HDFSClient(hdfs.HDFSClient):
    """Some of its methods have other parameters."""

    def upload(  # type: ignore[override]
        self, hdfs_path: str, local_path: str, overwrite: bool = False, retry_times: int = 5
    ) -> NoReturn:
        """An error."""
        hdfs.refuse(hdfs_path)

    def download(  # type: ignore[override]
        self, hdfs_path: str, local_path: str, overwrite: bool = False, unzip: bool = False
    ) -> NoReturn:
        """An error."""
        hdfs.refuse(hdfs_path)

    def lsr(  # type: ignore[override]
        self, hdfs_path: str, only_file: bool = True, sort: bool = True
    ) -> NoReturn:
        """An error."""
        hdfs.refuse(hdfs_path)


def multi_download(
    client: Any,
    hdfs_path: str,
    local_path: str,
    trainer_id: int,
    trainers: int,
    multi_processes: int = 5,
) -> NoReturn:
    """An error."""
    hdfs.refuse(hdfs_path)


def multi_upload(
    client: Any,
    hdfs_path: str,
    local_path: str,
    multi_processes: int = 5,
    overwrite: bool = False,
    sync: bool = True,
) -> NoReturn:
    """An error."""
    hdfs.refuse(hdfs_path)
