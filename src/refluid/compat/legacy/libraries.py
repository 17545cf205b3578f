"""Pillow, PyYAML, SciPy, matplotlib and pandas as they were in 2020."""

from __future__ import annotations

import sys

from refluid.compat.legacy.patches import adapts, removed_from, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


@removed_from("PIL.Image")
def _image(image: Any) -> dict[str, Any]:
    return {"ANTIALIAS": image.LANCZOS, "CUBIC": image.BICUBIC, "LINEAR": image.BILINEAR}


@removed_from("PIL.ImageFont")
def _image_font(_: Any) -> dict[str, Any]:
    def getsize(font: Any, text: str, *args: Any, **kwargs: Any) -> tuple[int, int]:
        left, _, right, bottom = font.getbbox(text, *args, **kwargs)
        return right - left, bottom

    return {
        "FreeTypeFont.getoffset": lambda font, text: font.getbbox(text)[:2],
        "FreeTypeFont.getsize": getsize,
        "ImageFont.getsize": getsize,
    }


@removed_from("PIL.ImageDraw")
def _image_draw(_: Any) -> dict[str, Any]:
    def textsize(draw: Any, text: str, font: Any = None, spacing: int = 4) -> tuple[int, int]:
        font, lines = font or draw.getfont(), text.split("\n")
        if len(lines) == 1:
            return font.getsize(text)
        pitch = font.getsize("A")[1] + spacing
        return max(font.getsize(line)[0] for line in lines), len(lines) * pitch - spacing

    return {"ImageDraw.multiline_textsize": textsize, "ImageDraw.textsize": textsize}


@adapts("yaml")
def _yaml(yaml: Any) -> None:
    def load(original: Any, stream: Any, Loader: Any = None) -> Any:
        return original(stream, Loader or yaml.FullLoader)  # PyYAML 5's default

    wrap(yaml, "load", load)
    wrap(yaml, "load_all", load)


@removed_from("scipy")
def _scipy(_: Any) -> dict[str, Any]:
    """SciPy used to export NumPy's functions. These are the ones that tutorials took from it."""
    names = "arange array asarray dot exp interp linspace mean ones pi zeros"
    return {name: getattr(sys.modules["numpy"], name) for name in names.split()}


@removed_from("scipy.integrate")
def _scipy_integrate(integrate: Any) -> dict[str, Any]:
    return {"cumtrapz": integrate.cumulative_trapezoid, "trapz": integrate.trapezoid}


@removed_from("scipy.linalg")
def _scipy_linalg(linalg: Any) -> dict[str, Any]:
    np = sys.modules["numpy"]
    return {"pinv2": linalg.pinv, "tril": np.tril, "triu": np.triu}


@removed_from("scipy.signal")
def _scipy_signal(signal: Any) -> dict[str, Any]:
    names = "bartlett blackman boxcar gaussian hamming hann kaiser triang tukey"
    windows = {name: getattr(signal.windows, name) for name in names.split()}
    return {**windows, "hanning": windows["hann"]}


@removed_from("matplotlib.cm")
def _colormaps(_: Any) -> dict[str, Any]:
    def get_cmap(name: Any = None, lut: int | None = None) -> Any:
        colormap = sys.modules["matplotlib"].colormaps.get_cmap(name)
        return colormap if lut is None else colormap.resampled(lut)

    return {"get_cmap": get_cmap}


@removed_from("pandas")
def _pandas(pd: Any) -> dict[str, Any]:
    def append(frame: Any, other: Any, ignore_index: bool = False, **kwargs: Any) -> Any:
        parts = other if isinstance(other, list) else [other]
        if not all(isinstance(part, pd.DataFrame) for part in parts):
            parts = [pd.DataFrame(parts)]  # each is a row
        return pd.concat([frame, *parts], ignore_index=ignore_index, **kwargs)

    return {
        "DataFrame.append": append,
        "DataFrame.iteritems": pd.DataFrame.items,
        "Series.iteritems": pd.Series.items,
    }
