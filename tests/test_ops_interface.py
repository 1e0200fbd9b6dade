"""What kernels/op.h gives an op, tried through loaded ops so that both back ends' halves of it are run."""

import numpy as np
import pytest

CONVERT = """
//: in half f16 [n]
//: in single f32 [m]
//: out widened f32 [n]
//: out narrowed f16 [m]
//: step widen over n by 4096
//: step narrow over m by 4096
OP_STEP(widen)
{
    OP_EACH (i, tile->begin, tile->end)
        op->widened[i] = op_from_f16(op->half[i]);
}
OP_STEP(narrow)
{
    OP_EACH (i, tile->begin, tile->end)
        op->narrowed[i] = op_to_f16(op->single[i]);
}
"""

COMBINE = """
//: in x DTYPE [n]
//: out totals DTYPE [3]
//: out flags u64 []
//: step combine over n by 1000
OP_STEP(combine)
{
    TYPE sum = 0, low = op->x[tile->begin], high = low;
    unsigned long long flags = 0;
    OP_EACH (i, tile->begin, tile->end) {
        sum += op->x[i];
        low = op->x[i] < low ? op->x[i] : low;
        high = op->x[i] > high ? op->x[i] : high;
        flags |= 1ULL << (long long)op->x[i] % 61;
    }
    sum = op_sum(tile, sum);
    low = op_min(tile, low);
    high = op_max(tile, high);
    flags = op_or(tile, flags);
    if (op_thread() == tile->index * 37 % OP_WIDTH) {
        op_atomic_add(&op->totals[0], sum);
        op_atomic_add(&op->totals[1], low);
        op_atomic_add(&op->totals[2], high);
        op_atomic_or(op->flags, flags);
    }
}
"""

EXTREMES = """
//: in x i64 [n]
//: out extremes i64 [2]
//: step compare over n by 1000
OP_STEP(compare)
{
    OP_EACH (i, tile->begin, tile->end) {
        op_atomic_min(&op->extremes[0], op->x[i]);
        op_atomic_max(&op->extremes[1], op->x[i]);
    }
}
"""


def test_f16_converts_as_numpy_does(client):
    half = np.arange(2**16, dtype="u2").view("f2")
    finite = half[:0x7C00].astype("f4")
    ties = np.append((finite[:-1] + finite[1:]) / 2, np.float32(65_520))
    single = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)], dtype="f4")
    single = np.concatenate([single, -single, [np.inf, np.nan, 1e30, 1e-30]], dtype="f4")
    client.call("op.load", name="convert", source=CONVERT)
    result = client.run("convert", half=half, single=single)
    with np.errstate(over="ignore", invalid="ignore"):
        np.testing.assert_array_equal(result["widened"], half.astype("f4"))
        np.testing.assert_array_equal(result["narrowed"], single.astype("f2"))


@pytest.mark.parametrize(
    ("dtype", "c_type", "numpy_type"),
    [("f32", "float", "f4"), ("f64", "double", "f8"), ("i64", "long long", "i8")],
)
def test_any_thread_has_the_result_of_a_team_wide_reduction(client, dtype, c_type, numpy_type):
    tiles = np.random.default_rng(5).integers(0, 300, (40, 1000)) + np.arange(40)[:, None]
    tiles[tiles % 61 == 7] += 1
    client.call("op.load", name="combine", source=COMBINE.replace("DTYPE", dtype).replace("TYPE", c_type))
    result = client.run("combine", x=tiles.reshape(-1).astype(numpy_type))
    assert result["totals"].tolist() == [tiles.sum(), tiles.min(axis=1).sum(), tiles.max(axis=1).sum()]
    assert result["flags"] == 2**61 - 1 - 2**7


def test_atomic_extremes_are_signed_and_64_bits_wide(client):
    x = np.random.default_rng(6).integers(-(2**62), 2**62, 30_000)
    client.call("op.load", name="extremes", source=EXTREMES)
    assert client.run("extremes", x=x)["extremes"].tolist() == [x.min(), x.max()]
