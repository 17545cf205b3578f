"""The real Fluid's readers and ours, on the same archives."""

import json
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from compat.dataset import calls, tiny_cache

from refluid.compat import dataset

PEERS = Path(os.environ.get("REFLUID_PEERS", "~/.cache/refluid-peers")).expanduser()
FLUID = PEERS.absolute() / "fluid/bin/python"
pytestmark = pytest.mark.skipif(not FLUID.exists(), reason="the real Fluid is not installed")


@pytest.fixture(scope="module")
def fluid_results(tmp_path_factory):
    home = tmp_path_factory.mktemp("fluid")
    checksums = tiny_cache.fill(home / ".cache/paddle/dataset")
    environment = {"HOME": str(home), "TMPDIR": str(home), "PATH": os.environ["PATH"]}
    command = [FLUID, "-I", calls.__file__, json.dumps(checksums)]
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return pickle.loads((home / "results.pickle").read_bytes())


def assert_same(ours, theirs, tolerance):
    assert type(ours) is type(theirs)
    if isinstance(ours, np.ndarray):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert np.abs(ours.astype(float) - theirs).max() <= tolerance
    elif isinstance(ours, dict):
        assert_same(list(ours.items()), list(theirs.items()), tolerance)
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, tolerance)
    else:
        assert ours == theirs


@pytest.mark.parametrize("name", [*calls.EXACT, *calls.DECODED])
def test_the_same_values_types_and_order(name, fluid_results, checksums):
    call = (calls.EXACT | calls.DECODED)[name]
    assert_same(call(dataset), fluid_results[name], tolerance=int(name in calls.DECODED))


def test_the_same_constants_and_parameters(fluid_results):
    ours, theirs = calls.interface(dataset), fluid_results["interface"]
    assert {name: ours.get(name) for name in theirs} == theirs
