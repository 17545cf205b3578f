import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers, nets

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.standard_normal((2, 4, 6, 8), np.float32)
VOLUME = RANDOM.standard_normal((2, 4, 2, 4, 4), np.float32)
ROWS, STEPS = IMAGE[0, 0], IMAGE[0]
ONES = fluid.ParamAttr(initializer=fluid.initializer.Constant(1.0))


def run(fetches, **feed):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor.run(feed=feed, fetch_list=fetches)


def declared(x):
    return fluid.data("x", [None, *x.shape[1:]])


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def filled(value, *shape):
    return layers.fill_constant(shape, "float32", value)


def spread(x, count):
    return x.sum(1, keepdims=True).repeat(count, 1)


def unmoved(x):
    return layers.affine_grid(layers.assign(np.float32([np.eye(2, 3)] * 2)), layers.shape(x))


BLOCKS = IMAGE.reshape(2, 4, 3, 2, 4, 2)
CUBES = VOLUME.reshape(2, 4, 1, 2, 2, 2, 2, 2)
DOUBLED = IMAGE.repeat(2, 2).repeat(2, 3)
BATCH = standard(IMAGE, (0, 2, 3))

LAYERS = {
    "fc": (
        IMAGE,
        lambda x: layers.fc([x, x], 2, 3, ONES, ONES, "tanh"),
        np.tanh(2 * IMAGE.sum(3, keepdims=True).repeat(2, 3) + 1),
    ),
    "conv2d": (
        IMAGE,
        lambda x: layers.conv2d(x, 3, 2, 2, "valid", param_attr=ONES, bias_attr=ONES, act="relu"),
        np.maximum(spread(BLOCKS.sum((3, 5)), 3) + 1, 0),
    ),
    "conv2d by pairs": (
        IMAGE,
        lambda x: layers.conv2d(
            x, 1, 1, padding=[[0, 0], [1, 0], [0, 2], [0, 0]], param_attr=ONES, data_format="NHWC"
        ),
        np.pad(IMAGE.sum(3, keepdims=True), [(0, 0), (1, 0), (0, 2), (0, 0)]),
    ),
    "depthwise": (
        IMAGE,
        lambda x: layers.conv2d(x, 4, 1, groups=4, param_attr=ONES, use_cudnn=False),
        IMAGE,
    ),
    "conv3d": (
        VOLUME,
        lambda x: layers.conv3d(x, 3, 2, 2, param_attr=ONES),
        spread(CUBES.sum((3, 5, 7)), 3),
    ),
    "conv2d_transpose": (
        IMAGE,
        lambda x: layers.conv2d_transpose(x, 3, [12, 16], stride=2, param_attr=ONES),
        spread(DOUBLED, 3),
    ),
    "conv3d_transpose": (
        VOLUME,
        lambda x: layers.conv3d_transpose(x, 2, filter_size=1, param_attr=ONES),
        spread(VOLUME, 2),
    ),
    "deformable_conv": (
        IMAGE,
        lambda x: layers.deformable_conv(
            x, filled(0, 2, 2, 6, 8), filled(2, 2, 1, 6, 8), 3, 1, param_attr=ONES
        ),
        2 * spread(IMAGE, 3),
    ),
    "unfold": (
        IMAGE,
        lambda x: layers.unfold(x, 2, 2),
        BLOCKS.transpose(0, 1, 3, 5, 2, 4).reshape(2, 16, 12),
    ),
    "pool2d": (IMAGE, lambda x: layers.pool2d(x, 2, "max", 2, "same"), BLOCKS.max((3, 5))),
    "pool3d": (
        VOLUME,
        lambda x: layers.pool3d(x, pool_type="avg", global_pooling=True),
        VOLUME.mean((2, 3, 4), keepdims=True),
    ),
    "adaptive_pool2d": (
        IMAGE,
        lambda x: layers.adaptive_pool2d(x, [3, 4], "avg"),
        BLOCKS.mean((3, 5)),
    ),
    "adaptive_pool3d": (
        VOLUME,
        lambda x: layers.adaptive_pool3d(x, [1, 2, 2], require_index=True)[0],
        CUBES.max((3, 5, 7)),
    ),
    "batch_norm": (IMAGE, lambda x: layers.batch_norm(x, "relu"), np.maximum(BATCH, 0)),
    "inplace_abn": (
        IMAGE,
        lambda x: layers.inplace_abn(x * 2, "leaky_relu", act_alpha=0.5),
        np.maximum(BATCH, BATCH / 2),
    ),
    "layer_norm": (
        IMAGE,
        lambda x: layers.layer_norm(x, begin_norm_axis=2, bias_attr=ONES),
        standard(IMAGE, (2, 3)) + 1,
    ),
    "group_norm": (
        IMAGE,
        lambda x: layers.group_norm(x, 1, bias_attr=ONES),
        standard(IMAGE, (1, 2, 3)) + 1,
    ),
    "instance_norm": (IMAGE, layers.instance_norm, standard(IMAGE, (2, 3))),
    "data_norm": (
        ROWS,
        lambda x: layers.data_norm(x, param_attr={"batch_sum": 1e4, "batch_square": 4e4}),
        (ROWS - 1) / 2,
    ),
    "spectral_norm": (
        ROWS,
        lambda x: layers.spectral_norm(layers.reshape(x, [6, 8]), power_iters=300),
        ROWS / np.linalg.norm(ROWS, 2),
    ),
    "lrn": (IMAGE, lambda x: layers.lrn(x, 1, alpha=1.0, beta=1.0), IMAGE / (1 + IMAGE**2)),
    "l2_normalize": (
        ROWS,
        lambda x: layers.l2_normalize(x, 0),
        ROWS / np.linalg.norm(ROWS, axis=0),
    ),
    "affine_channel": (
        IMAGE,
        lambda x: layers.affine_channel(x, filled(2, 4), filled(1, 4), act="tanh"),
        np.tanh(2 * IMAGE + 1),
    ),
    "softmax": (IMAGE, layers.softmax, softmax(IMAGE)),
    "log_softmax": (ROWS, lambda x: layers.log_softmax(x, dtype="float64"), np.log(softmax(ROWS))),
    "prelu": (IMAGE, lambda x: layers.prelu(x, "channel"), np.maximum(IMAGE, IMAGE / 4)),
    "maxout": (IMAGE, lambda x: layers.maxout(x, 8, axis=-1), IMAGE.max(3, keepdims=True)),
    "bilinear_tensor_product": (
        ROWS,
        lambda x: layers.bilinear_tensor_product(x, x, 2, param_attr=ONES),
        spread(ROWS, 2) ** 2,
    ),
    "pixel_shuffle": (IMAGE, lambda x: layers.pixel_shuffle(x, 2)[:, :, 1::2, ::2], IMAGE[:, 2:3]),
    "shuffle_channel": (IMAGE, lambda x: layers.shuffle_channel(x, 2), IMAGE[:, [0, 2, 1, 3]]),
    "space_to_depth": (
        IMAGE,
        lambda x: layers.space_to_depth(x, 2)[:, 0, 0, ::2],
        IMAGE[:, 0, 0, :2],
    ),
    "temporal_shift": (IMAGE, lambda x: layers.temporal_shift(x, 2)[1, 0], IMAGE[0, 0]),
    "resize_nearest": (
        IMAGE,
        lambda x: layers.resize_nearest(x, scale=filled(2, 1), align_corners=False),
        DOUBLED,
    ),
    "resize_bilinear": (
        IMAGE,
        lambda x: layers.resize_bilinear(
            x, [3, layers.shape(x)[1]], align_corners=False, align_mode=0
        ),
        BLOCKS.mean((3, 5)),
    ),
    "resize_trilinear": (
        VOLUME,
        lambda x: layers.resize_trilinear(x, [2, 2, 2]),
        VOLUME[..., ::3, ::3],
    ),
    "image_resize": (
        IMAGE,
        lambda x: layers.image_resize(x, [9, 9], actual_shape=layers.shape(x)[2:]),
        IMAGE,
    ),
    "interpolate": (
        IMAGE,
        lambda x: layers.interpolate(x, [2, 2], resample="BICUBIC"),
        IMAGE[..., ::5, ::7],
    ),
    "image_resize_short": (
        IMAGE,
        lambda x: layers.image_resize_short(x, 4)[:, :, ::3, ::4],  # the corners of 4 by 5
        IMAGE[..., ::5, ::7],
    ),
    "grid_sampler": (IMAGE, lambda x: layers.grid_sampler(x, unmoved(x)), IMAGE),
    "simple_img_conv_pool": (
        IMAGE,
        lambda x: nets.simple_img_conv_pool(x, 2, 1, 2, 2, pool_type="avg", param_attr=ONES),
        spread(BLOCKS.mean((3, 5)), 2),
    ),
    "img_conv_group": (
        IMAGE,
        lambda x: nets.img_conv_group(
            x, [2, 3], 1, 0, 1, param_attr=ONES, conv_with_batchnorm=[False, True]
        ),
        standard(spread(IMAGE, 3), (0, 2, 3)),
    ),
    "glu": (ROWS, nets.glu, ROWS[:, :4] / (1 + np.exp(-ROWS[:, 4:]))),
    "attention": (
        STEPS,
        lambda x: nets.scaled_dot_product_attention(x, x, x),
        softmax(STEPS @ STEPS.mT / 8**0.5) @ STEPS,
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer_in_both_modes(name):
    x, layer, want = LAYERS[name]
    np.testing.assert_allclose(run([layer(declared(x))], x=x)[0], want, atol=1e-4)
    with fluid.dygraph.guard():
        np.testing.assert_allclose(layer(fluid.dygraph.to_variable(x)).numpy(), want, atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "error", "message"),
    [
        (lambda x: layers.conv2d(x, 2, 3, padding="full"), ValueError, "SAME"),
        (lambda x: layers.conv2d(x, 2, 3, padding=[[1, 0]] * 4), ValueError, "for the batch"),
        (lambda x: layers.conv2d(x, 2, 3, groups=3), ValueError, "4 channels"),
        (lambda x: layers.conv2d(x, 2, 3, data_format="CHW"), ValueError, "NCHW"),
        (lambda x: layers.conv2d(IMAGE, 2, 3), TypeError, "Variable"),
        (lambda x: layers.conv2d(x, 2, 7), fluid.core.EnforceNotMet, "does not fit"),
        (lambda x: layers.conv2d_transpose(x, 2), ValueError, "filter_size or an output_size"),
        (layers.pool2d, ValueError, "pool_size"),
        (lambda x: layers.pool2d(x, 2, pool_padding="valid", ceil_mode=True), ValueError, "ceil"),
        (lambda x: layers.adaptive_pool2d(x, 2, "avg", True), ValueError, "require_index"),
        (lambda x: layers.batch_norm(x, bias_attr=False), AssertionError, "cannot be False"),
        (layers.image_resize, ValueError, "out_shape"),
        (lambda x: layers.resize_trilinear(x, scale=2), ValueError, "rank 5"),
        (lambda x: nets.scaled_dot_product_attention(x, x, x), ValueError, "must be"),
    ],
)
def test_bad_arguments(layer, error, message):
    with pytest.raises(error, match=message):
        layer(declared(IMAGE))


def test_names_are_fluids():
    x = declared(IMAGE)
    outputs = layers.batch_norm(x), layers.conv2d(x, 4, 1, groups=4, use_cudnn=False)
    assert [y.name for y in outputs] == ["batch_norm_0.tmp_2", "depthwise_conv2d_0.tmp_1"]
    names = [p.name for p in fluid.default_main_program().all_parameters()][:4]
    assert names == [f"batch_norm_0.{suffix}" for suffix in ("w_0", "b_0", "w_1", "w_2")]


def test_running_statistics_move_at_each_step_of_a_loop_and_then_serve_for_testing():
    x, step = declared(ROWS), layers.fill_constant([1], "int64", 0)
    last = layers.while_loop(
        lambda step, _: step < 3,
        lambda step, _: [
            step + 1,
            layers.batch_norm(
                x, momentum=0.5, moving_mean_name="mean", moving_variance_name="variance"
            ),
        ],
        [step, x * 0],
    )[1]
    mean, variance = run(["mean", "variance", last], x=ROWS)[:2]
    np.testing.assert_allclose(mean, ROWS.mean(0) * 7 / 8, atol=1e-6)
    np.testing.assert_allclose(variance, ROWS.var(0) * 7 / 8 + 1 / 8, atol=1e-6)
    testing = fluid.default_main_program().clone(for_test=True)
    (y,) = fluid.Executor().run(testing, {"x": ROWS}, [last])
    np.testing.assert_allclose(y, (ROWS - mean) / np.sqrt(variance + 1e-5), atol=1e-5)


def test_sparse_embedding_trains_only_the_rows_that_were_read():
    ids = fluid.data("ids", [None, 1], "int64")
    settings = {"is_sparse": True, "padding_idx": -1, "param_attr": ONES}
    tables = layers.embedding(ids, [4, 2], **settings), fluid.embedding(ids, [4, 2], **settings)
    assert [table.shape for table in tables] == [(-1, 2), (-1, 1, 2)]
    _, gradients = fluid.optimizer.SGD(0.25).minimize(sum(map(layers.reduce_sum, tables)))
    assert {g.type for _, g in gradients} == {fluid.core.VarDesc.VarType.SELECTED_ROWS}
    for weight in run([p for p, _ in gradients], ids=np.array([[1], [3], [1], [0]])):
        assert weight[:, 0].tolist() == [0.75, 0.5, 1, 0.75]


def test_data_norm_reports_the_batchs_sums_as_gradients():
    x = declared(ROWS)
    x.stop_gradient = False
    y = layers.data_norm(x, epsilon=0.5, param_attr={"batch_square": 4e4})
    gradients = fluid.gradients(y, [x, *fluid.default_main_program().all_parameters()])
    expected = 0.5, 6, ROWS.sum(0), (ROWS**2).sum(0) + 3
    for got, want in zip(run(gradients, x=ROWS), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_sequence_conv_pool():
    x = fluid.data("x", [None, 8], lod_level=1)
    pooled = nets.sequence_conv_pool(x, 2, 1, ONES, act="tanh", pool_type="sum")
    (got,) = run([pooled], x=fluid.create_lod_tensor(ROWS, [[2, 4]], fluid.CPUPlace()))
    np.testing.assert_allclose(got, np.add.reduceat(np.tanh(spread(ROWS, 2)), [0, 2]), atol=1e-5)


def test_attention_with_several_heads():
    x = declared(STEPS)
    mixed = nets.scaled_dot_product_attention(x, x, x, num_heads=2)
    got, *weights = run([mixed, "fc_0.w_0", "fc_1.w_0", "fc_2.w_0"], x=STEPS)
    q, k, v = ((STEPS @ w).reshape(4, 6, 2, 4).swapaxes(1, 2) for w in weights)
    want = (softmax(q @ k.mT / 2) @ v).swapaxes(1, 2).reshape(4, 6, 8)
    np.testing.assert_allclose(got, want, atol=1e-5)
