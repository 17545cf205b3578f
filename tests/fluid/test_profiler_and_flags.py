import inspect
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from refluid import fluid
from refluid.backends.cpu import pool
from refluid.fluid import layers, profiler


def test_the_profile_counts_each_call_and_the_trace_nests_them(tmp_path, capsys):
    start = [layers.fill_constant([1], "float32", 0)]
    (count,) = layers.while_loop(lambda i: i < 3, lambda i: [layers.exp(i)], start)
    with profiler.profiler("CPU", "calls", str(tmp_path / "trace")):
        fluid.Executor().run(fetch_list=[count])
        profiler.reset_profiler()
        fluid.Executor().run(fetch_list=[count])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    calls = {row[0]: int(row[1]) for row in rows}
    assert calls["exp"] == 3
    assert list(calls.values()) == sorted(calls.values(), reverse=True)
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    assert len(events) == sum(calls.values())
    last = {event["name"]: event for event in events}
    assert last["loop"]["ts"] <= last["exp"]["ts"] <= last["loop"]["ts"] + last["loop"]["dur"]


def test_the_profiler_stops_when_its_block_fails(tmp_path, capsys):
    with fluid.dygraph.guard():
        with pytest.raises(KeyError), profiler.profiler("All", None, str(tmp_path / "trace")):
            raise KeyError(layers.zeros([1], "float32"))
        assert "fill_constant" in capsys.readouterr().out
    profiler.stop_profiler()
    assert not capsys.readouterr().out
    with pytest.raises(ValueError, match="state"):
        profiler.start_profiler("TPU")


def test_the_first_operator_to_make_a_nan_is_named():
    out, feed = layers.exp(layers.log(fluid.data("x", [2]))), {"x": np.float32([1, -1])}
    fluid.set_flags({"FLAGS_check_nan_inf": True})
    try:
        with pytest.raises(fluid.core.EnforceNotMet, match=r"(?s)^log: .* 1 are NaN.*'x'"):
            fluid.Executor().run(feed=feed, fetch_list=[out])
        with fluid.dygraph.guard(), pytest.raises(fluid.core.EnforceNotMet, match="1 are Inf"):
            layers.log(layers.zeros([1], "float32"))
    finally:
        fluid.set_flags({"FLAGS_check_nan_inf": False})
    assert np.isnan(fluid.Executor().run(feed=feed, fetch_list=[out])[0][1])
    with pytest.raises(ValueError, match="FLAGS_nothing"):
        fluid.set_flags({"FLAGS_nothing": 1})


def test_flags_start_as_the_environment_has_them():
    code = "from refluid import fluid; print(fluid.get_flags('FLAGS_check_nan_inf'))"
    environment = os.environ | {"FLAGS_check_nan_inf": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed == "{'FLAGS_check_nan_inf': True}\n"


def test_require_version():
    fluid.require_version("1.8.5", "1.10")
    for bounds in ["1.8.6"], ["1.6", "1.8"]:
        with pytest.raises(Exception, match=r"stands in for 1\.8\.5"):
            fluid.require_version(*bounds)
    with pytest.raises(ValueError, match="four numbers"):
        fluid.require_version("1.8rc")


def test_memory_usage_counts_what_operators_write():
    layers.relu(fluid.data("x", [None, 256]))
    program = fluid.default_main_program()
    fluid.memory_optimize(program)
    fluid.release_memory(program)
    assert fluid.contrib.memory_usage(program, 2) == (2.1, 2.2, "KB")


def test_install_check_leaves_no_trace(capsys):
    fluid.install_check.run_check()
    assert "installed successfully" in capsys.readouterr().out
    assert not fluid.default_main_program().global_block().ops
    assert not fluid.global_scope().local_var_names()


def test_a_wrapped_decorator_keeps_the_signature():
    @fluid.wrapped_decorator.wrap_decorator(lambda function: lambda *args: -function(*args))
    def double(x):
        return 2 * x

    assert (double(3), str(inspect.signature(double))) == (-6, "(x)")


def test_operators_describe_themselves():
    proto = fluid.framework.OpProtoHolder.instance().get_op_proto("sum")
    assert [(slot.name, slot.duplicable) for slot in proto.inputs] == [("X", True)]


def test_set_num_threads_caps_the_pool():
    def capped():
        fluid.core.set_num_threads(1)
        return pool.threads()

    assert pool.limited(None, capped) == 1
