"""Bundles all of refluid, as source: it imports by name, and Numba's cache goes by the files."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

hiddenimports = collect_submodules("refluid", lambda name: ".bundling" not in name)
datas = collect_data_files("refluid", excludes=["**/__pycache__"])
module_collection_mode = "py"
