"""The file system in which fleet keeps checkpoints: `paddle.distributed.fs_wrapper`."""

import os
import shutil


class LocalFS:
    """This machine's files. A class with the same methods can stand for a remote store."""

    def need_upload_download(self) -> bool:
        """Whether files must be copied here, with `download` and `upload`, to be used."""
        return False

    def stat(self, fs_path: str) -> bool:
        """Whether the path exists."""
        return os.path.exists(fs_path)

    def ls_dir(self, fs_path: str) -> list[str]:
        """The names in a folder."""
        return os.listdir(fs_path)

    def list_dirs(self, fs_path: str) -> list[str]:
        """The names of the folders in a folder, which need not exist."""
        names = self.ls_dir(fs_path) if self.stat(fs_path) else []
        return [name for name in names if os.path.isdir(os.path.join(fs_path, name))]

    def mkdir(self, fs_path: str) -> None:
        """Make a folder, and its parents."""
        os.makedirs(fs_path, exist_ok=True)

    def mv(self, fs_src_path: str, fs_dst_path: str) -> None:
        """Rename a file or a folder."""
        os.rename(fs_src_path, fs_dst_path)

    def rm(self, fs_path: str) -> None:
        """Remove a file."""
        os.remove(fs_path)

    def rmr(self, fs_path: str) -> None:
        """Remove a folder with all that it holds."""
        shutil.rmtree(fs_path)

    def delete(self, fs_path: str) -> None:
        """Remove whatever is at the path, if anything is."""
        if self.stat(fs_path):
            (self.rmr if os.path.isdir(fs_path) else self.rm)(fs_path)
