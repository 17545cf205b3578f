"""The hooks that PyInstaller finds through an entry point."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
