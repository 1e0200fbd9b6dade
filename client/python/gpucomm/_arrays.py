"""NumPy arrays to and from the protocol's. No conversion here changes a value, beyond rounding to a float."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._foreign import is_small_float, unwrap
from .errors import BadArgument, warn_caller

Array = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(f"<{name[0]}{int(name[1:]) // 8}")
    for name in "u8 i8 i16 u16 i32 u32 i64 u64 f16 f32 f64".split()
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
_WIDER = {DTYPES["i8"]: DTYPES["i32"], DTYPES["i16"]: DTYPES["i32"], DTYPES["u16"]: DTYPES["u32"]}
WIDE_NAMES = {dtype: name for dtype, name in NAMES.items() if dtype not in _WIDER}


def narrowest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The protocol's smallest dtype that holds every value of a NumPy dtype."""
    if is_small_float(dtype):
        return DTYPES["f32"]
    name = "u8" if dtype.kind == "b" else NAMES.get(dtype.newbyteorder("<"))
    if name is None:
        raise BadArgument(f"an array of {dtype} cannot be sent; the dtypes are {' '.join(DTYPES)}")
    return DTYPES[name]


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype that an array gets when nothing asks for a narrow one, which few ops take."""
    own = narrowest(dtype)
    return _WIDER.get(own, own)


def parse_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Takes NumPy's dtypes and the protocol's names. The protocol's come first: "i8" is one byte."""
    try:
        return DTYPES[dtype] if isinstance(dtype, str) and dtype in DTYPES else narrowest(np.dtype(dtype))
    except TypeError:
        raise BadArgument(f"{dtype!r} is no dtype; the dtypes are {' '.join(DTYPES)}") from None


def _misfit(dtype: np.dtype[Any]) -> BadArgument:
    name = NAMES[dtype]
    hint = f", which is one byte; NumPy's {name!r} is {name[0]}64 here" if dtype.itemsize == 1 else ""
    return BadArgument(f"a value does not fit in {name}{hint}")


def _from_list(values: Any, dtype: np.dtype[Any]) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        raise BadArgument("the rows differ in length or depth") from None
    if array.dtype.kind == "O":  # an integer of over 64 bits
        try:
            array = array.astype(np.float64)
        except OverflowError:
            raise _misfit(dtype) from None
    # NumPy reads a list as floats if no one integer type holds it all, which would round large integers.
    if dtype.kind != "f" and array.dtype.kind == "f" and array is not values:
        exact, limits = np.array(values, dtype=object).ravel().tolist(), np.iinfo(dtype)
        whole = [int(value) for value in exact if math.isfinite(value)]
        if whole != exact or not all(limits.min <= value <= limits.max for value in whole):
            raise _misfit(dtype)
        return np.array(whole, dtype).reshape(array.shape)
    return array


def _rounds_an_integer(values: Any, array: Array, converted: Array) -> bool:
    if array.dtype.kind == "f" and array is values:
        return False
    large = np.abs(converted) >= 2.0 ** (np.finfo(converted.dtype).nmant + 1)
    if not large.any():
        return False
    if array.dtype.kind != "f":
        return not np.array_equal(array[large].astype(np.longdouble), converted[large])
    pairs = zip(np.array(values, dtype=object)[large], converted[large].tolist(), strict=True)
    return any(isinstance(given, numbers.Integral) and int(given) != held for given, held in pairs)


def warn_of_rounding(dtype: np.dtype[Any]) -> None:
    advice = "give an integer dtype to keep it, or floats to accept that"
    warn_caller(f"an integer was rounded to fit {NAMES[dtype]}; {advice}", RuntimeWarning)


def convert(values: Any, dtype: np.dtype[Any]) -> tuple[Array, bool]:
    """Takes what `unwrap` gives. Also tells whether an integer was rounded."""
    array = _from_list(values, dtype)
    if array.dtype == dtype:
        return array, dtype.kind == "f" and _rounds_an_integer(values, array, array)
    if array.dtype.kind not in "biuf":
        raise BadArgument(f"values of type {array.dtype} cannot become {NAMES[dtype]}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if dtype.kind == "f":
            fits = np.array_equal(np.isinf(converted), np.isinf(array))
        else:
            limits = np.iinfo(dtype)
            fits = not array.size or (
                limits.min <= array.min().item()
                and array.max().item() <= limits.max
                and (array.dtype.kind != "f" or np.array_equal(converted, array))
            )
    if not fits:
        raise _misfit(dtype)
    return converted, dtype.kind == "f" and _rounds_an_integer(values, array, converted)


def as_array(values: ArrayLike, dtype: np.dtype[Any] | None = None) -> Array:
    """An array in one of the protocol's dtypes: the one given, or else its own widened, or f32."""
    source = unwrap(values)
    if dtype is not None:
        return convert(source, dtype)[0]
    if isinstance(source, np.ndarray):
        return convert(source, widened(source.dtype))[0]
    return conform(source, DTYPES["f32"])


def conform(source: Any, needed: np.dtype[Any]) -> Array:
    """Converts what `unwrap` gave to a dtype that the caller did not choose."""
    array, rounded = convert(source, needed)
    if rounded:
        warn_of_rounding(needed)
    return array


def to_wire(array: Array) -> dict[str, Any]:
    return {"dtype": NAMES[array.dtype], "shape": array.shape, "data": array.tobytes()}


def encode(value: Any) -> Any:
    """What msgpack is to pack in place of a value that it does not know."""
    if type(value) is np.ndarray and value.dtype in WIDE_NAMES:
        return to_wire(value)
    if isinstance(value, (np.integer, np.bool_)):
        return value.item()
    if isinstance(value, np.floating) or type(value).__name__ == "bfloat16":
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__array__") or hasattr(value, "__dlpack__"):
        return encode(as_array(value))
    if isinstance(value, int):
        raise BadArgument("an integer does not fit in 64 bits")
    raise BadArgument(f"a value of type {type(value).__name__} cannot be sent")


def decode(array: dict[str, Any]) -> Array:
    return np.ndarray(array["shape"], DTYPES[array["dtype"]], bytearray(array["data"]))


def decode_all(value: Any) -> Any:
    """A result with each array in it decoded. Only an array's dtype, shape and data are kept."""
    if type(value) is list:
        return [decode_all(item) for item in value]
    if type(value) is not dict:
        return value
    if type(value.get("data")) is bytes and "dtype" in value and "shape" in value:
        return decode(value)
    return {key: decode_all(item) for key, item in value.items()}


def decode_outputs(outputs: dict[str, Any] | None) -> dict[str, Any]:
    if not outputs:
        return {}
    for name, value in outputs.items():
        if type(value) is dict:
            outputs[name] = decode(value)
    return outputs
