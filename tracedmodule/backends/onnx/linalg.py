"""Products, and the factorisations that a fixed number of elimination steps gives."""

from __future__ import annotations

from typing import Any

from tracedmodule.backends.onnx.elementwise import is_float
from tracedmodule.backends.onnx.graph import Value, branch, check, emit, loop, tensor
from tracedmodule.backends.onnx.translation import kernel
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import INT64
from tracedmodule.ops.sizes import compute, dim, product, shape_of


@kernel("matmul")
def matmul(x: Value, y: Value) -> Value:
    # ONNX Runtime's optimiser assumes matrices, so a vector is made one.
    if y.ndim == 1:
        return F.squeeze(x @ F.expand_dims(y, 1), -1)
    if x.ndim == 1:
        return F.squeeze(F.expand_dims(x, 0) @ y, -2)
    return emit("MatMul", x, y)


@kernel("linear")
def linear(x: Value, weight: Value, bias: Value | None) -> Value:
    check(bias is None or dim(bias, 0) == dim(weight, 0))
    result = x @ F.transpose(weight)
    return result if bias is None else result + bias


def _is_one(size: Any) -> bool:
    return type(size) is int and size == 1


@kernel("einsum")
def einsum(tensors: tuple[Value, ...], equation: str) -> Value:
    """ONNX Runtime divides by zero in the processor if an operand is empty, so it never gets one."""
    left, result = equation.split("->")

    def without_terms() -> list[Value]:
        sizes: dict[str, Any] = {}
        for term, x in zip(left.split(","), tensors, strict=True):
            for letter, size in zip(term, shape_of(x), strict=True):
                other = sizes.get(letter, 1)
                check(size == dim(x, term.index(letter)))
                check((size == 1) | (other == 1) | (size == other))
                sizes[letter] = compute("where", size == 1, other, size)
        return [F.full([sizes[letter] for letter in result], 0, tensors[0].dtype)]

    sizes = [size for x in tensors for size in shape_of(x)]
    has_terms = all(0 not in x.type.shape for x in tensors) and product(compute("min", size, 1) for size in sizes) != 0
    return branch(has_terms, lambda: [_contracted(tensors, equation)], without_terms)[0]


def _contracted(tensors: tuple[Value, ...], equation: str) -> Value:
    left, result = equation.split("->")
    terms = left.split(",")
    # In the standard, only an ellipsis broadcasts.
    axes = [list(zip(term, shape_of(x), strict=True)) for term, x in zip(terms, tensors, strict=True)]
    longer = {letter: size for own in axes for letter, size in own if not _is_one(size)}
    operands = [
        F.broadcast_to(x, [longer.get(letter, 1) if _is_one(size) else size for letter, size in own])
        if any(_is_one(size) and letter in longer for letter, size in own)
        else x
        for x, own in zip(tensors, axes, strict=True)
    ]
    if not is_float(tensors[0]):
        # ONNX Runtime sums a letter that only one term has in a float64, but a product with ones exactly.
        for term, x in zip(left.split(","), tensors, strict=True):
            for letter in dict.fromkeys(term):
                if letter not in result and left.count(letter) == term.count(letter):
                    terms.append(letter)
                    operands.append(F.full([dim(x, term.index(letter))], 1, x.dtype))
    return emit("Einsum", *operands, equation=f"{','.join(terms)}->{result}", rank=len(result))


def _row_numbers(x: Value) -> Value:
    """The row numbers of a stack of square matrices, as a column."""
    check(dim(x, -1) == dim(x, -2))
    return F.expand_dims(F.arange(0, dim(x, -2), 1, INT64), 1)


def _eliminate(a: Value, b: Value) -> tuple[Value, Value]:
    """Gauss-Jordan elimination with row exchanges: the solution, and factors along axis 0 that give `det(a)`."""
    rows, side = _row_numbers(a), dim(a, -1)
    stack = shape_of(F.sum(a, (-2, -1)) + F.sum(b, (-2, -1)))
    both = F.concatenate([F.broadcast_to(x, (*stack, side, dim(x, -1))) for x in (a, b)], -1)

    def step(k: Value, both: Value) -> list[Value]:
        best = F.argmax(F.where(rows < k, -1, abs(F.slice(both, -1, k, k + 1))), -2, keepdims=True)
        leading = F.take_along_axis(both, F.broadcast_to(best, (*stack, 1, dim(both, -1))), -2)
        both = F.where(rows == best, F.slice(both, -2, k, k + 1), both)
        pivot = F.slice(leading, -1, k, k + 1)
        leading = leading / F.where(pivot == 0, 1, pivot)
        both = F.where(rows == k, leading, both - F.slice(both, -1, k, k + 1) * leading)
        return [both, F.where(best == k, pivot, -pivot)]

    both, factors = loop(side, [both], step)
    return F.slice(both, -1, side), F.reshape(factors, (side, *stack))


@kernel("solve")
def solve(a: Value, b: Value) -> Value:
    check(dim(a, -1) == dim(b, -2))
    solution, factors = _eliminate(a, b)
    check(factors != 0)
    return solution


@kernel("inv")
def inv(x: Value) -> Value:
    rows = _row_numbers(x)
    return F.solve(x, tensor(rows == F.transpose(rows), x.dtype))


def _determinant_factors(x: Value) -> Value:
    return _eliminate(x, F.slice(x, -1, 0, 0))[1]


@kernel("det")
def det(x: Value) -> Value:
    return F.prod(_determinant_factors(x), 0)


@kernel("slogdet")
def slogdet(x: Value) -> tuple[Value, Value]:
    factors = _determinant_factors(x)
    return F.prod(F.sign(factors), 0), F.sum(F.log(abs(factors)), 0)


@kernel("cholesky")
def cholesky(x: Value) -> Value:
    rows = _row_numbers(x)

    def step(k: Value, rest: Value, factor: Value) -> list[Value]:
        column = F.slice(rest, -1, k, k + 1)
        pivot = F.slice(column, -2, k, k + 1)
        column = F.where(rows < k, 0, column / F.sqrt(pivot))
        return [rest - column * column.mT, F.where(F.transpose(rows) == k, column, factor), pivot]

    _, factor, pivots = loop(dim(x, -1), [x, x], step)
    check(~(F.reshape(pivots, (-1,)) <= 0))
    return factor
