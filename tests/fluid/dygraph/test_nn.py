"""Each layer must give what its static counterpart, or a formula, gives."""

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import ParamAttr, dygraph, layers
from refluid.fluid.dygraph import to_variable

rng = np.random.default_rng(0)
IMAGE, VOLUME, ROWS, OTHER, STATE, NODES = (
    rng.uniform(-1, 1, shape).astype("float32")
    for shape in [(2, 4, 5, 5), (1, 2, 3, 3, 3), (3, 6), (3, 6), (3, 2), (1, 3, 2)]
)
IDS, EDGES, GIVEN = np.int64([[1], [4], [0]]), np.int32([[[1, 2], [1, 3]]]), ParamAttr()
NOISE = {"sampler": "custom_dist", "custom_dist": [0.2] * 5, "seed": 3, "bias_attr": GIVEN}

PAIRS = [
    ("Linear", (6, 2), {"act": "tanh"}, lambda x, **k: layers.fc(x, 2, **k), [ROWS]),
    (
        "Conv2D",
        (4, 6, 3),
        {"groups": 2, "stride": 2, "padding": 1},
        lambda x, **k: layers.conv2d(x, 6, 3, **k),
        [IMAGE],
    ),
    ("Conv3D", (2, 3, 2), {"act": "relu"}, lambda x, **k: layers.conv3d(x, 3, 2, **k), [VOLUME]),
    (
        "Conv2DTranspose",
        (4, 2, 3, 12),
        {"stride": 2},
        lambda x, **k: layers.conv2d_transpose(x, 2, 12, 3, **k),
        [IMAGE],
    ),
    (
        "Conv3DTranspose",
        (2, 3, 2),
        {"bias_attr": GIVEN},
        lambda x, **k: layers.conv3d_transpose(x, 3, None, 2, **k),
        [VOLUME],
    ),
    ("Pool2D", (), {"pool_size": 2, "pool_stride": 2, "ceil_mode": True}, layers.pool2d, [IMAGE]),
    ("BatchNorm", (4,), {"act": "relu"}, layers.batch_norm, [IMAGE]),
    ("InstanceNorm", (4,), {}, layers.instance_norm, [IMAGE]),
    ("LayerNorm", ([4, 5, 5],), {"shift": False}, layers.layer_norm, [IMAGE]),
    ("GroupNorm", (4,), {"groups": 2, "param_attr": GIVEN}, layers.group_norm, [IMAGE]),
    ("SpectralNorm", ([3, 6],), {"dim": 1}, layers.spectral_norm, [ROWS]),
    ("Dropout", (0.5,), {"seed": 7}, lambda x, **k: layers.dropout(x, 0.5, **k), [ROWS]),
    ("Embedding", (), {"size": [5, 2], "padding_idx": -1}, fluid.embedding, [IDS]),
    ("PRelu", ("channel", 4), {}, lambda x: layers.prelu(x, "channel"), [IMAGE]),
    ("GRUUnit", (), {"size": 6}, layers.gru_unit, [ROWS, STATE]),
    (
        "BilinearTensorProduct",
        (6, 2, 4),
        {},
        lambda *x: layers.bilinear_tensor_product(*x, 4),
        [ROWS, STATE],
    ),
    ("NCE", (5, 6), NOISE, lambda *x, **k: layers.nce(*x, 5, **k), [ROWS, IDS]),
]


@pytest.mark.parametrize("name, args, options, static, inputs", PAIRS, ids=[p[0] for p in PAIRS])
def test_a_layer_agrees_with_the_static_one(name, args, options, static, inputs):
    feed = {f"x{i}": x for i, x in enumerate(inputs)}
    targets = static(*(fluid.data(n, x.shape, x.dtype) for n, x in feed.items()), **options)
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    with dygraph.guard():
        layer = getattr(fluid, name)(*args, **options)
        for parameter in layer.parameters():
            parameter.set_value(rng.uniform(0.5, 1, parameter.shape).astype("float32"))
        values = [parameter.numpy() for parameter in layer.parameters()]
        outputs = layers.utils.flatten(layer(*map(to_variable, inputs)))
    for parameter, value in zip(fluid.default_main_program().all_parameters(), values):
        fluid.global_scope().find_var(parameter.name).get_tensor().set(
            value.reshape(parameter.shape)
        )
    for output, expected in zip(outputs, executor.run(feed=feed, fetch_list=targets), strict=True):
        np.testing.assert_allclose(output.numpy(), expected, 1e-5, 1e-6, strict=True)


def test_tree_conv(imperative):
    layer = dygraph.TreeConv(2, 3, max_depth=1, act=None)
    expected = NODES @ layer.weight.numpy()[:, 2, :, 0]
    found = layer(to_variable(NODES), to_variable(EDGES)).numpy()
    np.testing.assert_allclose(found[..., 0], expected, 1e-5)


def test_losses(imperative):
    p, q, weight = np.abs(ROWS), np.abs(OTHER), np.arange(1, 7, dtype="float32")
    entropy = -(q * np.log(p) + (1 - q) * np.log(1 - p))
    picked = weight[IDS[:, 0]]
    for loss, label, expected in [
        (dygraph.MSELoss(), q, np.mean((p - q) ** 2)),
        (dygraph.L1Loss("none"), q, abs(p - q)),
        (dygraph.BCELoss(to_variable(weight), "sum"), q, np.sum(entropy * weight)),
        (dygraph.NLLLoss(weight), IDS[:, 0], -p[range(3), IDS[:, 0]] @ picked / picked.sum()),
    ]:
        np.testing.assert_allclose(loss(to_variable(p), to_variable(label)).numpy(), expected, 1e-5)
    with pytest.raises(ValueError, match="reduction"):
        dygraph.MSELoss("max")


def test_eval_uses_what_training_kept(imperative):
    net = dygraph.Sequential(dygraph.BatchNorm(6, momentum=0.0), dygraph.Dropout(0.25))
    net(to_variable(ROWS))
    net.eval()
    expected = (OTHER - ROWS.mean(0)) / np.sqrt(ROWS.var(0) + 1e-5) * 0.75
    np.testing.assert_allclose(net(to_variable(OTHER)).numpy(), expected, 1e-4)


def test_a_sparse_gradient(imperative):
    table = dygraph.Embedding([5, 2], is_sparse=True)
    table(to_variable(IDS)).backward()
    values, rows = table.weight.gradient()
    assert (values.tolist(), rows.tolist()) == ([[1, 1]] * 3, [1, 4, 0])
    assert table.weight._grad_ivar().value().get_selected_rows().height() == 5
    table.clear_gradients()
    assert table.weight.gradient() is None
