"""The Python package as make built it, with its extension."""

import importlib
import sys

from .daemon import BUILD

PATH = str(BUILD / "python")
sys.path.insert(0, PATH)
gpucomm = importlib.import_module("gpucomm")
