"""What kernels/op.h gives an op, tried through loaded ops so that both back ends' halves of it are run."""

import numpy as np
import pytest

from support.lane import Lane
from support.rpc import DTYPES, raises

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

LOCATE = """
//: param repeats i32
//: out in_team_memory i32 []
//: step tell over 1 by 1 times repeats
OP_STEP(tell)
{
    *op->in_team_memory = (unsigned long long)op->in_team_memory - (unsigned long long)tile < 8192;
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

NARROW = """
//: in x DTYPE [n]
//: param shift DTYPE
//: out y wide(x) [n]
//: out copy =x [n]
//: out sized u8 [shift < 0 ? 1 : 2]
//: step add over n by 1000
OP_STEP(add)
{
    OP_EACH (i, tile->begin, tile->end) {
        op->y[i] = op->x[i] + op->shift;
        op->copy[i] = op->x[i];
    }
}
"""

CODE = """
//: in x DTYPES [n]
//: out code i64 []
//: step tell over 1 by 1
OP_STEP(tell)
{
    *op->code = op->x_dtype;
}
"""


@pytest.mark.parametrize(("dtype", "shift"), [("i8", -128), ("i16", -3), ("u16", 65_535)])
def test_narrow_integers_keep_their_sign_in_arrays_scalars_and_expressions(client, dtype, shift):
    x = np.arange(2**16).astype(DTYPES[dtype])
    client.call("op.load", name="narrow", source=NARROW.replace("DTYPE", dtype))
    result = client.run("narrow", x=x, shift=shift)
    np.testing.assert_array_equal(result["y"], x.astype(f"{dtype[0]}8") + shift, strict=True)
    np.testing.assert_array_equal(result["copy"], x, strict=True)
    assert len(result["sized"]) == (1 if shift < 0 else 2)
    assert client.run("narrow", x=[shift], shift=0)["copy"].tolist() == [shift]
    with raises("BAD_ARGUMENT", dtype):
        client.run("narrow", x=[65_536], shift=0)


def test_dtypes_keep_their_numbers_and_any_does_not_grow(client):
    names = "u8 i32 u32 i64 u64 f16 f32 f64 i8 i16 u16".split()
    client.call("op.load", name="some", source=CODE.replace("DTYPES", "any"))
    client.call("op.load", name="every", source=CODE.replace("DTYPES", "any|i8|i16|u16"))
    for code, name in enumerate(names):
        x = np.zeros(1, DTYPES[name])
        assert client.run("every", x=x)["code"] == code
        if code < 8:
            assert client.run("some", x=x)["code"] == code
        else:
            with raises("BAD_ARGUMENT", f"x has dtype {name} but must have u8"):
                client.run("some", x=x)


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


@pytest.mark.parametrize("repeats", [1, 4, 5, 16, 17])
def test_an_op_of_over_four_steps_has_its_arrays_in_device_memory(client, repeats):
    """It may use loads that reach nothing else. A small call's arrays lie behind its tile."""
    client.call("op.load", name="locate", source=LOCATE)
    assert client.run("locate", repeats=repeats)["in_team_memory"] == (repeats <= 4)
    assert Lane(client, "locate", {"repeats": repeats}, {}).call()["in_team_memory"] == (repeats <= 4)
