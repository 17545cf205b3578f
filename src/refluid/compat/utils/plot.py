"""`paddle.utils.plot`: the learning curves that Fluid's tutorials draw."""

import io
import os
import sys
from typing import Any

from refluid.formats.folder import StrPath


class Ploter:
    """One curve for each title. Drawing needs matplotlib: `pip install refluid[plot]`."""

    def __init__(self, *args: str) -> None:
        self._curves: dict[str, list[tuple[Any, Any]]] = {title: [] for title in args}

    def append(self, title: str, step: Any, value: Any) -> None:
        """Add a point to a curve."""
        if title not in self._curves:
            raise AssertionError(f"there is no curve {title!r}; use one of {list(self._curves)}")
        self._curves[title].append((step, value))

    def plot(self, path: StrPath | None = None) -> None:
        """Draw into a file, or else into the notebook. DISABLE_PLOT=True turns this off."""
        if os.environ.get("DISABLE_PLOT") == "True" or not (path or "IPython" in sys.modules):
            return
        from matplotlib.figure import Figure

        figure = Figure()
        axes = figure.subplots()
        curves = {title: points for title, points in self._curves.items() if points}
        lines = [axes.plot(*zip(*points))[0] for points in curves.values()]
        for label in axes.legend(lines, list(curves), loc="upper left").get_texts():
            label.set_parse_math(False)
        if path:
            figure.savefig(path)
        else:
            from IPython import display

            figure.savefig(picture := io.BytesIO(), format="png")
            display.clear_output(wait=True)
            display.display_png(picture.getvalue(), raw=True)

    def reset(self) -> None:
        """Forget every point."""
        for points in self._curves.values():
            points.clear()
