import itertools

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

from ol_jax.errors import InputError
from ol_jax.export.onnx.translation import to_onnx

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(3, 5, 4)).astype(np.float32)
ROWS = {"x": RNG.normal(size=(6, 3, 4)).astype(np.float32), "n": np.arange(-2, 4, dtype=np.int32)}
SHAPES = {name: jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype) for name, rows in ROWS.items()}


def assorted(inputs):
    x, n = inputs["x"], inputs["n"]
    return {
        "constant": jnp.arange(3),
        "arithmetic": jnp.tanh(-x) ** 2
        + jnp.sqrt(jnp.square(x)) * jnp.sign(x)
        - jnp.floor(x) / jnp.ceil(x + 9),
        "tail": 1e20 * jax.nn.sigmoid(x - 45),
        "gaps": jnp.fmax(jnp.log(x), -1) + jnp.isfinite(jnp.log(x)),
        "flags": jnp.where(n > 0, x > 0, (x < 1) ^ (x < 0).all()),
        "exact money": jnp.sum(jnp.array([2**30, 1]) + n) - 2**30,
        "no finite score": jnp.where(n > 9, x, -jnp.inf).max(1),
        "tie": jnp.argmax(x > 0, axis=1) + jnp.argmin(x, axis=1),
        "slices": jnp.stack([x[1, ::2], x.T[1:3, 0], jnp.ones(2)]),
        "row": x[n],
        "columns": x[:, jnp.array([n, 0, 3])],
        "along": jnp.take_along_axis(x, jnp.argmax(x, 1)[:, None], axis=1),
        "table": jnp.asarray(WEIGHTS)[n, 1],
        "stacked": jnp.einsum("aij,aj->ai", WEIGHTS, x) + jnp.einsum("aj,aij->ai", x, WEIGHTS),
        "free": jnp.einsum("aij,bj->aib", WEIGHTS, x),
        "gram": x @ x.T,
        "total": jax.lax.scan(lambda total, row: (total + row * n, None), x[0], x)[0],
        "map": jax.lax.map(jax.nn.softmax, x),
    }


def test_a_translated_function_computes_what_jax_does():
    session = onnxruntime.InferenceSession(to_onnx(assorted, SHAPES, {}))
    for name, expected in jax.jit(jax.vmap(assorted))(ROWS).items():
        for rows in (slice(None), slice(1)):
            (output,) = session.run([name], {key: value[rows] for key, value in ROWS.items()})
            np.testing.assert_allclose(output, expected[rows], 1e-5, 1e-5, err_msg=name, strict=True)


FLOATS = np.float32([np.nan, np.inf, -np.inf, 0, 1, -2.5, 1e-9, 3e9, -3e9])
INTEGERS = np.int32([0, 1, -1, 3, -7, 2**24 + 1, 2**24, 2**31 - 1, -(2**31)])
TRIPLES = np.array([*itertools.product(range(9), repeat=3)])


def edges(inputs):
    x, n, table = inputs["x"], inputs["n"], jnp.arange(12.0).reshape(4, 3)
    flags = x > 0
    return {
        "extremes": jnp.stack(
            [x.max(), x.min(), jnp.maximum(x[0], x[1]), jnp.minimum(0, x[2]), jnp.sign(x[0])]
        ),
        "places": jnp.stack([own(each) for own in (jnp.argmax, jnp.argmin) for each in (x, n, flags)]),
        "masked": x * flags,
        "small": 1e9 * jnp.log1p(x),
        "powers": jnp.stack([x**-2, x**3, x**n]),
        "whole": x.astype(jnp.int32),
        "bytes": x.astype(jnp.uint8),
        "integers": jnp.stack(
            [n[0] // n[1], n[0] % n[1], n[0] ** 3, n.sum(), n.cumsum()[2], n @ n, flags @ n]
        ),
        "flags": jnp.stack(
            [flags @ flags, flags.max(), flags[0] < flags[1], jnp.minimum(flags[0], flags[1])]
        ),
        "rules": (table > 4) @ flags,
        "clamped": table[n] + table[n.astype(jnp.int8)] + jax.lax.dynamic_slice(table, n[:2], (3, 3)),
        "filled": jnp.take(table, n, axis=0) + jnp.take(x, n, fill_value=0.5),
        "filled integers": jnp.take_along_axis(n, n, 0),
        "dropped": flags.at[n].max(True),
        "clipped": flags.at[n].max(True, mode="clip"),
        "empty": jnp.concatenate([x[:0], x]) + x[:0].sum(),
    }


def test_it_does_so_for_gaps_flags_overflow_and_indices_out_of_range():
    rows = {"x": FLOATS[TRIPLES], "n": INTEGERS[TRIPLES[:, ::-1]]}
    shapes = {name: jax.ShapeDtypeStruct((3,), own.dtype) for name, own in rows.items()}
    session = onnxruntime.InferenceSession(to_onnx(edges, shapes, {}))
    for name, expected in jax.jit(jax.vmap(edges))(rows).items():
        rtol = 1e-5 * (expected.dtype.kind == "f")
        np.testing.assert_allclose(session.run([name], rows)[0], expected, rtol, err_msg=name, strict=True)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, n: jax.lax.scan(lambda total, row: (total * row, None), x[0], x)[0], "loop"),
        (lambda x, n: jax.lax.scan(lambda total, row: (total + row,) * 2, x[0], x)[1], "loop"),
        (lambda x, n: n & 1, "bits"),
        (lambda x, n: jnp.bitwise_or.reduce(jnp.stack([n, n])), "bits"),
        (lambda x, n: x % 2, "remainder"),
        (lambda x, n: x[0].at[jnp.array([n])].max(1), "flags"),
    ],
)
def test_what_would_be_mistranslated_is_refused(function, cause):
    with pytest.raises(InputError, match=cause):
        to_onnx(lambda inputs: {"y": function(**inputs)}, SHAPES, {})
