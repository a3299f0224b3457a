"""On a processor without bfloat16 products, these tests stand two multiply-adds in for that one instruction."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import ranvier as rv
from ranvier.backends.cpu import functions, jit, linker
from ranvier.backends.cpu.vector.builder import Builder, Target
from ranvier.backends.dispatch import backend
from tests.support import objective_of, regression

ZEN4 = Target("x86_64-unknown-linux-gnu", "znver4", "+avx512bf16", 64, 32)


def emulated(code, a, b, total):
    for half in (lambda bits: bits & 0xFFFF0000, lambda bits: bits << 16):
        total = half(a.as_kind("u")).as_kind("f").fma(half(b.as_kind("u")).as_kind("f"), total)
    return total


@pytest.fixture
def bfloat16(monkeypatch, tmp_path):
    if not backend().target.has_bfloat16:
        monkeypatch.setattr(Builder, "multiply_add_pairs", emulated)
        monkeypatch.setattr(Target, "has_bfloat16", True)
        monkeypatch.setenv("RANVIER_CACHE", str(tmp_path))


def gradient(widths, rows, precision, **options):
    layers = [rv.Dense(units, "tanh", **options) for units in widths[1:]]
    net = rv.Network(widths[0], layers, seed=0)
    evaluate = objective_of(rv.Trainer(net, precision=precision), *regression(rows, widths[0], widths[-1]))
    return evaluate(net.flat_parameters())[1]


@pytest.mark.usefixtures("bfloat16", "fenced_buffers", "force_threads")
@pytest.mark.parametrize("rows", [33, 200, 601])
@pytest.mark.parametrize(("widths", "options"), [([33, 47, 65, 3], {}), ([64, 32, 300, 40], {"shortcut": True})])
def test_the_gradient_is_that_of_float32_to_eight_bits(use_target, widths, options, rows):
    ours, exact = gradient(widths, rows, "bfloat16", **options), gradient(widths, rows, None, **options)
    assert 1e-4 < np.linalg.norm(ours - exact) / np.linalg.norm(exact) < 2**-6
    use_target("reference")
    reference = gradient(widths, rows, "bfloat16", **options)
    assert np.linalg.norm(ours - reference) < np.linalg.norm(ours - exact) / 3


@pytest.mark.usefixtures("bfloat16", "force_threads")
def test_training_reaches_the_same_accuracy_on_any_number_of_threads():
    images, digits = load_digits(return_X_y=True)

    def fit(precision, n_threads):
        net = rv.Network(64, [rv.Dense(96, "relu"), rv.Dense(64, "relu"), rv.Dense(10, "softmax")], seed=0)
        trainer = rv.Trainer(net, "log_loss", batch_size=101, seed=0, precision=precision, n_threads=n_threads)
        trainer.fit(images[::2] / 16, digits[::2], 30)
        return trainer.evaluate(images[1::2] / 16, digits[1::2])

    assert fit("bfloat16", 1) == fit("bfloat16", 3) == pytest.approx(fit(None, 1), rel=0.02)


def test_the_real_instruction_compiles_for_a_processor_that_has_it(monkeypatch, request):
    kernels, load, genuine = set(), linker.load_kernel, Builder.multiply_add_pairs
    request.getfixturevalue("bfloat16")
    monkeypatch.setattr(linker, "load_kernel", lambda kernel, host: kernels.add(kernel) or load(kernel, host))
    gradient([40, 40, 40], 40, "bfloat16")
    monkeypatch.setattr(Builder, "multiply_add_pairs", genuine)
    sources = [
        functions.kernel_source(kernel, ZEN4)
        for kernel in kernels
        if kernel.kind.__name__.startswith(("Pack", "BFloat16"))
    ]
    assert (len(sources), sum("dpbf16ps" in source for source in sources)) == (3, 1)
    assert all(jit.compile_object(source, ZEN4) for source in sources)


def test_other_processors_and_float64_get_a_clear_error(use_target):
    use_target("avx2")
    for dtype, message in [("float32", "this processor .* lacks"), ("float64", "needs float32")]:
        trainer = rv.Trainer(rv.Network(5, [rv.Dense(2)], dtype=dtype), precision="bfloat16")
        with pytest.raises(ValueError, match=message):
            trainer.fit(*regression())
