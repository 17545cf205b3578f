"""LAC's models and dictionaries lie in its package."""

from PyInstaller.utils.hooks import collect_data_files

datas = collect_data_files("LAC")
