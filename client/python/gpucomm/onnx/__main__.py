"""`python3 -m gpucomm.onnx`, which `gpucomm load MODEL.onnx` runs."""

import argparse
import json
import logging
import signal
import sys
from collections.abc import Callable
from typing import Any

from .. import Client, Disconnected, Error, ProtocolError, Unreachable
from . import load


def _shape(text: str) -> list[int | None]:
    lengths = text.strip("[]() ").replace("x", ",").split(",")
    return [None if length.strip() in ("?", "-1") else int(length) for length in lengths if length.strip()]


def _numbers(text: str) -> Any:
    return json.loads(f"[{text}]" if "," in text and not text.startswith("[") else text)


def _pair(parse: Callable[[str], Any], example: str) -> Callable[[str], tuple[str, Any]]:
    def pair(text: str) -> tuple[str, Any]:
        try:
            name, value = text.rsplit("=", 1)
            return name, parse(value)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not like {example}") from None

    return pair


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python3 -m gpucomm.onnx", description="Loads an ONNX model as an op.")
    parser.add_argument("file")
    parser.add_argument("--name", help="of the op; by default the file's stem")
    for option, parse, example, meaning in (
        ("--shape", _shape, "INPUT=1,576", "fix an input's shape; ? is a batch that varies"),
        ("--constant", _numbers, "INPUT=16000", "fix an input's value"),
        ("--state", str, "INPUT=OUTPUT", "carry an output to an input, from call to call"),
    ):
        parser.add_argument(
            option, type=_pair(parse, example), action="append", default=[], metavar=example, help=meaning
        )
    parser.add_argument("--output", action="append", help="keep only the outputs so named")
    parser.add_argument("--dtype", choices=("f32", "f16"), default="f32", help="of the weights")
    parser.add_argument("--keep", action="store_true", help="bring it back after a restart")
    parser.add_argument("--shared", action="store_true", help="let other users call it")
    parser.add_argument("--replace", action="store_true", help="take the place of a model of that name")
    parser.add_argument("--socket", help="the daemon's socket")
    parser.add_argument("--json", action="store_true", help="print the op's entry as JSON")
    return parser


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def main() -> int:
    options = _parser().parse_args()
    logging.disable(logging.WARNING)
    try:
        with Client(options.socket) as client:
            op = load(
                client,
                options.file,
                options.name,
                shapes=dict(options.shape),
                constants=dict(options.constant),
                state=dict(options.state),
                outputs=options.output,
                dtype=options.dtype,
                keep=options.keep,
                shared=options.shared,
                replace=options.replace,
            )
    except (Error, ImportError, OSError) as error:
        print(_printable(f"gpucomm: {error}"), file=sys.stderr)
        return 3 if isinstance(error, Unreachable | Disconnected | ProtocolError) else 1  # as gpucomm exits
    except KeyboardInterrupt:  # end by the signal, as gpucomm does, and with no traceback
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    print(json.dumps(op) if options.json else _printable(op.get("usage", op["name"])))
    return 0


if __name__ == "__main__":
    sys.exit(main())
