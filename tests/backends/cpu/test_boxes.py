"""The compiled loops over boxes, against their NumPy twins."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid.backends.cpu import boxes as compiled
from refluid.ops.detection import suppression, yolo

quick = settings(max_examples=40, derandomize=True, deadline=None)
thresholds = st.sampled_from([0.0, 0.25, 0.5, 0.75])


@st.composite
def outlines(draw, widths=(4, 8, 16)):
    """Boxes on a coarse grid, so that some tie, touch, or are empty or inside out; or stars."""
    rng, count = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(0, 40))
    width, first = draw(st.sampled_from(widths)), rng.integers(0, 12, (count, 2)) / 2
    if width == 4:
        return np.hstack([first, first + rng.integers(-1, 9, (count, 2)) / 2]).astype("float32")
    points = rng.uniform(1, 4, (count, width // 2)) * np.exp(
        4j * np.pi * np.arange(width // 2) / width
    )
    return (points.view(float) + np.tile(first, width // 2)).astype("float32")


@quick
@given(outlines(), thresholds, st.sampled_from([1, 0.9]), st.booleans(), st.integers(-1, 30))
def test_suppression(boxes, threshold, eta, normalized, limit):
    arguments = boxes, threshold, eta, normalized, limit
    want = suppression.suppress(*arguments)
    np.testing.assert_array_equal(compiled.suppression.suppress(*arguments), want, strict=True)


@quick
@given(outlines([4]), st.booleans(), st.booleans())
@np.errstate(all="ignore")
def test_decays(boxes, gaussian, normalized):
    arguments = boxes, gaussian, 2.0, normalized
    want = suppression.decays(*arguments)
    np.testing.assert_allclose(compiled.suppression.decays(*arguments), want, 1e-5, strict=True)


@quick
@given(outlines(), st.booleans())
def test_merging(boxes, normalized):
    results = []
    for module in suppression, compiled.suppression:
        merged, scores = boxes.copy(), np.linspace(0.1, 1, len(boxes), dtype="float32")
        results.append((module.merge_runs(merged, scores, 0.123, normalized), merged, scores))
    for want, got in zip(*results):
        np.testing.assert_allclose(got, want, 1e-5, 1e-5)


@quick
@given(outlines([4]), thresholds)
def test_nearness(boxes, threshold):
    arguments = boxes[3:], boxes[:3], threshold
    np.testing.assert_array_equal(compiled.overlaps.near_any(*arguments), yolo.near_any(*arguments))
