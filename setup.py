"""Builds the Python package's extension, which shares its lane code and its codec with libgpucomm."""

from pathlib import Path

from setuptools import Extension, setup

setup(
    version=Path("proto/wire.h").read_text().split('WIRE_RELEASE "')[1].split('"')[0],
    ext_modules=[
        Extension(
            "gpucomm._native",
            sources=Path("client/python/native-sources.txt").read_text().split(),
            include_dirs=["."],
            extra_compile_args=["-std=c11", "-D_GNU_SOURCE", "-fvisibility=hidden"],
            libraries=["m"],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}, "build": {"build_base": "build/wheel"}},
)
