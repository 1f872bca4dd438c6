"""Every kernel for a dense product, against `einsum`."""

import functools

import pytest
import torch

import torchgamp as tg
from tests.helpers import problem
from torchgamp.operators import products
from torchgamp.solver import compiled, iterate


def wanted(vectors, matrix, transposed):
    return torch.einsum("...mn,...m->...n" if transposed else "...mn,...n->...m", matrix, vectors)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 3, 20])
@pytest.mark.parametrize("shape", [(6, 8), (5, 8), (6, 7), (5, 7)])
@pytest.mark.parametrize("by_columns", [False, True])
def test_values_and_gradients(by_columns, shape, count, transposed, monkeypatch):
    monkeypatch.setattr(products, "_WORTH_THREADS", 1)
    monkeypatch.setattr(products, "_WORTH_ONEDNN", 500)
    monkeypatch.setattr(products, "_PREFERS_ONEDNN", torch.backends.mkldnn.is_available())
    matrix = (torch.randn(shape[::-1]).T if by_columns else torch.randn(shape)).requires_grad_()
    vectors = torch.randn(count, shape[not transposed], requires_grad=True)
    results = [f(vectors, matrix, transposed) for f in (products.multiply, wanted)]
    grads = [torch.autograd.grad(z.sin().sum(), (vectors, matrix)) for z in results]
    torch.testing.assert_close(*zip(results, grads, strict=True), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("maps", [(), (3,)])
def test_the_product_that_a_compiler_sees(maps, dtype, transposed):
    matrix = torch.randn(*maps, 4, 5, dtype=dtype, requires_grad=True)
    vectors = torch.randn(2, 3, 4 if transposed else 5, dtype=dtype, requires_grad=True)
    product, given = torch.ops.torchgamp.product, (vectors, matrix, transposed)
    torch.testing.assert_close(product(*given), wanted(*given))
    assert torch.autograd.gradcheck(product, given, fast_mode=True)
    torch.library.opcheck(product.default, given, test_utils="test_faketensor")


def test_many_kinds_of_problem_all_stay_compiled(monkeypatch):
    calls = []

    def backend(graph, inputs):
        return lambda *values: calls.append(1) or graph(*values)

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))
    monkeypatch.setattr(compiled, "_compiled", functools.cache(compiled._compiled.__wrapped__))
    for options in ({"algorithm": "vamp"}, {"blocks": 2}, {"channel": tg.AWGN(1e-4)}, {}):
        y, A, _, _ = problem()
        calls.clear()
        with torch._dynamo.config.patch(recompile_limit=2):
            result = tg.solve(y, A, max_iter=3, tol=0, compile=True, **options)
        assert len(calls) == 3
        torch.testing.assert_close(result.x, tg.solve(y, A, max_iter=3, tol=0, **options).x)


def test_a_batch_in_parts_equals_the_whole(monkeypatch):
    y, A, _, _ = problem(11)
    prior, start = tg.BernoulliGauss(weights=torch.rand(11, 200) / 2 + 0.5), torch.zeros(11, 200)
    whole = tg.solve(y, A, prior, start=start)
    monkeypatch.setattr(iterate, "_ENTRIES_AT_ONCE", 1)
    monkeypatch.setattr(iterate, "_SIGNALS_AT_ONCE", 3)
    parts = tg.solve(y, A, prior, start=start)
    assert torch.equal(parts.iterations, whole.iterations)
    torch.testing.assert_close((parts.x, parts.params), (whole.x, whole.params))
    torch.testing.assert_close(parts.log_evidence, whole.log_evidence, atol=0.01, rtol=0)


def test_a_compiler_is_not_left_to_lower_the_precision():
    A, targets = tg.operators.Dense(torch.randn(20, 30)), []

    def backend(graph, _):
        targets.extend(node.target for node in graph.graph.nodes)
        return graph

    torch.set_float32_matmul_precision("medium")
    try:
        torch.compile(lambda x: A.matvec(x), backend=backend)(torch.randn(4, 30))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.ops.torchgamp.product in targets
