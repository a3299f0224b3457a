"""Native code against the NumPy reference, on random networks."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse

import ranvier as rv
from ranvier.backends.cpu import jit, runtime
from ranvier.backends.cpu.functions import InlinedKey, KernelKey, kernel_source
from ranvier.backends.cpu.vector.builder import Target
from ranvier.compiler.kernels import ByUnits, MatMulKernel

WIDTHS = st.one_of(st.integers(1, 40), st.sampled_from([64, 100, 129, 300]))
CASES = st.fixed_dictionaries(
    {
        "widths": st.lists(st.one_of(st.just(1), WIDTHS), min_size=2, max_size=5),
        "rows": st.one_of(st.integers(1, 70), st.sampled_from([133, 700])),
        "batch_size": st.sampled_from([1, 2, 5, 32, 33, 130, None]),
        "dtype": st.sampled_from(["float32", "float64"]),
        "threads": st.integers(2, 5),
        "kind": st.sampled_from(["regression", "classes", "sparse", "lookup", "everything"]),
    }
)
REUSING_FIXTURES = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])


def train(widths, rows, batch_size, dtype, kind, threads):
    """The parameters, losses and predictions after two epochs."""
    random = np.random.default_rng(0)
    X, Y = random.normal(size=(rows, widths[0])), random.normal(size=(rows, widths[-1]))
    extras = {"dropout": 0.2, "shortcut": True} if kind == "everything" else {}
    has_classes = kind == "classes" and widths[-1] > 1
    layers = [rv.Dense(units, "relu" if kind == "rectified" else "tanh", **extras) for units in widths[1:-1]]
    layers.append(rv.Dense(widths[-1], "softmax" if has_classes else "identity"))
    if kind == "lookup":
        X[:, -1] = random.uniform(-1, 21, rows)
        layers.insert(0, rv.Lookup(widths[1], "tanh", sizes=[20], ordered=[True], scaled=True))
    if kind == "sparse":
        X = sparse.csr_array(X * (X > 0.5))
    net = rv.Network(widths[0], layers, seed=0, dtype=dtype)
    options = {"l2": 0.01, "clip_norm": 0.5, "average": 0.9} if kind == "everything" else {}
    loss, rate = "log_loss" if has_classes else "squared_error", 0.1 / max(widths)
    batch_size = 32 if rows > 100 and (batch_size or 99) < 32 else batch_size
    trainer = rv.Trainer(net, loss, rv.SGD(rate, momentum=0.5), batch_size, seed=0, n_threads=threads, **options)
    weights = random.uniform(0.5, 2, rows) if kind == "everything" else None
    history = trainer.fit(X, Y.argmax(axis=1) if has_classes else Y, 2, sample_weight=weights)
    return net.flat_parameters(), history.loss, history.penalty, net.predict(X, n_threads=threads)


def assert_agreement(use_target, target, **case):
    use_target("reference")
    expected = train(**case | {"threads": 1})
    use_target(target)
    alone, together = train(**case | {"threads": 1}), train(**case)
    tolerance = 2e-4 if case["dtype"] == "float32" else 1e-11
    for ours, threaded, theirs in zip(alone, together, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)
        np.testing.assert_array_equal(ours, threaded)


@pytest.mark.usefixtures("force_threads", "fenced_buffers")
@pytest.mark.parametrize("target", ["host", "avx2", "sse2", "wide"])
@REUSING_FIXTURES
@given(case=CASES)
def test_native_code_agrees_with_the_reference_and_with_itself_on_any_threads(use_target, target, case):
    assert_agreement(use_target, target, **case)


@pytest.mark.usefixtures("force_threads", "fenced_buffers")
@pytest.mark.parametrize("target", ["host", "sse2", "wide"])
@pytest.mark.parametrize(
    ("batch_size", "dtype", "kind"),
    [(1, "float32", "regression"), (3, "float64", "everything"), (7, "float32", "classes"),
     (33, "float64", "sparse"), (50, "float32", "lookup"), (64, "float32", "everything")],
)  # fmt: skip
def test_wide_layers_split_by_units_agree_too(use_target, linked_kernels, target, batch_size, dtype, kind):
    case = {"rows": 70, "batch_size": batch_size, "dtype": dtype, "kind": kind, "threads": 3}
    assert_agreement(use_target, target, widths=[261, 139, 290, 131], **case)
    assert any(kernel.kind is ByUnits for kernel in linked_kernels)


@pytest.mark.usefixtures("force_threads", "fenced_buffers")
@pytest.mark.parametrize("target", ["host", "wide"])
@pytest.mark.parametrize(("batch_size", "threads"), [(1, 2), (9, 5), (70, 3)])
@pytest.mark.parametrize("kind", ["rectified", "everything"])
def test_deep_layers_summed_in_halves_agree_too(use_target, target, batch_size, threads, kind):
    case = {"rows": 70, "batch_size": batch_size, "dtype": "float64", "kind": kind, "threads": threads}
    assert_agreement(use_target, target, widths=[705, 53, 641, 70, 1], **case)


@pytest.mark.usefixtures("force_threads", "fenced_buffers")
@pytest.mark.parametrize("kind", ["regression", "everything"])
def test_a_narrow_network_in_several_large_blocks_agrees_too(use_target, kind):
    case = {"rows": 5000, "batch_size": None, "dtype": "float64", "kind": kind, "threads": 3}
    assert_agreement(use_target, "host", widths=[3, 5, 1], **case)


@pytest.mark.parametrize(
    "target",
    [
        Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32),
        Target("arm64-apple-darwin", "apple-m1", "", 16, 32),
        Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64, 32),
    ],
    ids=lambda target: target.cpu,
)
def test_every_kernel_compiles_for_other_processors(tune, linked_kernels, target):
    tune(seconds_to_skip_zeros=0)
    train([3, 9, 2], 2, 1, "float32", "regression", 1)
    train([3, 200, 200, 2], 8, 8, "float32", "regression", 1)
    for kind in ("classes", "lookup", "everything"):
        train([9, 5, 3], 8, 2 if kind == "classes" else 8, "float32", kind, 1)
    rv.Network(2, [rv.Dense(3, "gelu"), rv.Dense(3, lambda z: rv.ops.sin(z))], dtype="float64").jacobian([1, 2])
    sources = [runtime.source(target), *(kernel_source(kernel, target) for kernel in linked_kernels)]
    assert len(sources) > 15
    for source in sources:
        assert jit.compile_object(source, target)


@pytest.mark.usefixtures("fenced_buffers")
@pytest.mark.parametrize("kind", ["classes", "lookup", "everything"])
@pytest.mark.parametrize(("batch_size", "dtype"), [(1, "float32"), (8, "float64")])
def test_code_specialised_in_the_middle_of_a_run_gives_the_same_bits(tune, linked_kernels, kind, batch_size, dtype):
    case = [9, 12, 3], 90, batch_size, dtype, kind, 1
    expected = train(*case)
    tune(blocks_to_specialise=0, trial_call=1e-9)
    for _ in range(2):  # the second fit takes over the first one's program
        for ours, theirs in zip(train(*case), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)
    assert any(isinstance(kernel, InlinedKey) for kernel in linked_kernels)


def test_kernels_too_large_to_inline_are_specialised_one_by_one(tune, linked_kernels):
    case = [9, 40, 3], 300, 130, "float32", "classes", 1
    expected = train(*case)
    tune(blocks_to_specialise=0, trial_call=1e-9)
    for ours, theirs in zip(train(*case), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert any(key.shapes and key.kind is MatMulKernel for key in linked_kernels if isinstance(key, KernelKey))


@pytest.mark.usefixtures("force_threads")
def test_the_way_that_a_layer_is_split_changes_no_bit(tune):
    """Dropout above all must count a unit's place from the layer's start, not from the thread's."""
    case = [261, 139, 290, 131], 70, 33, "float32", "everything", 3
    by_units = train(*case)
    tune(fewest_units_to_split=10**6)
    for ours, by_rows in zip(by_units, train(*case), strict=True):
        np.testing.assert_array_equal(ours, by_rows)


@pytest.mark.parametrize("kind", ["rectified", "everything"])
def test_halving_a_sum_changes_only_its_rounding(tune, kind):
    case = [705, 53, 641, 170, 1], 70, 33, "float64", kind, 1
    halved = train(*case)
    tune(fewest_terms_to_halve=10**6)
    whole = train(*case)
    assert not np.array_equal(halved[0], whole[0])
    np.testing.assert_allclose(halved[0], whole[0], atol=1e-13)


@pytest.mark.usefixtures("force_threads", "fenced_buffers")
def test_visiting_many_short_tables_a_few_at_a_time_changes_no_bit(tune):
    def trained():
        X = np.random.default_rng(0).uniform(-1, 5, (90, 101))
        tables = rv.Lookup(70, "tanh", sizes=[4] * 100, ordered=[True, True, False, True] * 25)
        net = rv.Network(101, [tables, rv.Dense(1)], seed=0)
        rv.Trainer(net, seed=0, n_threads=3).fit(X, X[:, 0], 2)
        return net.predict(X)

    visiting = trained()
    tune(visited_table_bytes=10**9)
    np.testing.assert_array_equal(visiting, trained())
