import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("name", ["sentiment.py", "translation.py"])
def test_an_example_learns_its_task(name):
    assert runpy.run_path(str(EXAMPLES / name))["main"]() > 0.85
