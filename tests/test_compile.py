"""The op compiler alone, for the cpu back end and for a card. NVRTC itself needs no card."""

import concurrent.futures
import math
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from support.compiler import GOOD, HEAD, Compiler, as_one_file, needs_nvrtc, op
from support.daemon import ROOT

pytestmark = pytest.mark.host

CPU, CARD = 0, 90
SHIPPED = sorted([*ROOT.glob("kernels/ops/*.cu"), *ROOT.glob("examples/ops/*.cu")])
card = pytest.param(CARD, marks=needs_nvrtc, id="card")
both = pytest.mark.parametrize("sm", [pytest.param(CPU, id="cpu"), card])
card_only = pytest.mark.parametrize("sm", [card])


@pytest.fixture
def compiler(build, tmp_path):
    return Compiler(build, tmp_path)


@card_only
@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_every_shipped_op_compiles_for_a_card(compiler, sm, path):
    assert compiler(sm, as_one_file(path)) == "compiled"
    assert compiler.image().startswith(b"\x7fELF")


@card_only
@pytest.mark.skipif(not shutil.which("readelf"), reason="needs readelf")
def test_an_op_shows_other_ops_only_names_of_its_own(compiler, sm):
    above = "float table[4] = {1, 2, 3, 4}; __noinline__ float twice(float v) { return 2 * v; }"
    assert compiler(sm, op("op->y[0] = twice(table[op->n & 3]);", above)) == "compiled"
    table = subprocess.check_output(["readelf", "-sW", compiler.folder / "mine.cu.image"], text=True)
    shown = [line.split()[-1] for line in table.splitlines() if " GLOBAL " in line]
    assert "op_under_test" in shown
    assert all(name.startswith("op_under_test") for name in shown)


@both
def test_plain_c_habits_compile_for_both(compiler, sm):
    above = "#include <math.h>\n#include <stdint.h>\n#include <float.h>\n#include <stdbool.h>\n"
    above += "static float wave(const float *restrict v) { return sinf(M_PI * __ldg(v)); }"
    body = "uint32_t i = op_thread(); bool odd = i & 1; op->y[i] = odd ? wave(op->x) + FLT_MAX : INFINITY;"
    assert compiler(sm, op(body, above)) == "compiled"


CONSTANTS = {
    "M_E": math.e,
    "M_LOG2E": math.log2(math.e),
    "M_LOG10E": math.log10(math.e),
    "M_LN2": math.log(2),
    "M_LN10": math.log(10),
    "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4,
    "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
    **{f"UINT{bits}_MAX": f"UINT{bits}_C({2**bits - 1})" for bits in (8, 16, 32, 64)},
    **{f"INT{bits}_MAX": f"INT{bits}_C({2 ** (bits - 1) - 1})" for bits in (8, 16, 32, 64)},
    **{f"INT{bits}_MIN": f"-INT{bits}_MAX - 1" for bits in (8, 16, 32, 64)},
    "SIZE_MAX": "(size_t)-1",
    "FLT_TRUE_MIN": 2.0**-149,
}


@both
def test_the_c_librarys_constants_have_their_values(compiler, sm):
    above = "#include <stddef.h>\n#include <stdint.h>\n#include <float.h>\n"
    above += "#if !OP_ON_CARD\n#define static_assert _Static_assert\n#endif\n"
    above += "".join(f'static_assert({name} == {value}, "{name}");\n' for name, value in CONSTANTS.items())
    body = "op->y[0] = isnormal(op->x[0]) ? rsqrtf(op->x[0]) : isnormal(rsqrt(M_E)) ? HUGE_VALF : HUGE_VAL;"
    assert compiler(sm, op(body, above)) == "compiled"


@both
def test_an_op_may_bring_its_own_of_what_one_back_end_has(compiler, sm):
    above = """#if OP_ON_CARD
const double M_E = 2.7;
#define M_LN2 0.7
OP_FUNCTION bool isnormal(float x) { return x != 0; }
#else
OP_FUNCTION float rsqrtf(float x) { return 1 / sqrtf(x); }
#endif"""
    body = "op->y[0] = isnormal(op->x[0]) * rsqrtf(M_E * M_LN2);"
    assert compiler(sm, op(body, above)) == "compiled"
    assert compiler(sm, op(body, '#include "a.h"'), headers={"a.h": above}) == "compiled"


@both
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_an_error_names_the_users_file_and_line_however_it_was_saved(compiler, sm, ending):
    source = "\ufeff" + op("\top->y[0] = zork;").replace(" ", "\t").replace("\n", ending).rstrip()
    said = compiler(sm, source, name='my "öp" (2).cu')
    assert said.startswith('COMPILE: my "öp" (2).cu:7:')
    assert "zork" in said


@both
@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        (HEAD, 3, "op_step_go"),
        (op('if (op->n) { op_fail(tile, "\\"}"); /* } */ // }'), 6, "no partner"),
        (op("op->y[0] = '{'; }"), 8, "no partner"),
        (op("op->x[0] = 1;"), 7, "error"),
        (op("__shared__ float s[512]; s[op_thread()] = 1; op_sync(); op->y[0] = s[op->n];"), 7, "op_shared"),
        (op("op->y[0] = 1; __syncthreads();"), 7, "op_sync"),
        (op("", "__global__ void kernel(float *y) { *y = 1; }"), 4, "no kernels"),
        (op("op->y[0] = nowhere(1);", "float nowhere(float);"), 4, "nowhere"),
        (op('printf("%f", op->x[0]);'), 7, "printf"),
    ],
    ids=[
        "no step",
        "open brace",
        "extra brace",
        "writes an input",
        "shared",
        "syncthreads",
        "kernel",
        "unresolved",
        "printf",
    ],
)
def test_mistakes_are_refused_at_their_line(compiler, sm, source, line, words):
    said = compiler(sm, source)
    assert said.startswith(f"COMPILE: mine.cu:{line}:")
    assert words in said
    assert not compiler.cache.exists()


@card_only
@pytest.mark.parametrize(
    ("above", "body", "words"),
    [
        ("int f(int n) { return n < 2 ? n : f(n - 1) * f(n - 2) + 1; }", "op->y[0] = f(op->n);", "recursion"),
        (
            "int g(int); __noinline__ int f(int n) { return n ? g(n - 1) * g(n / 2) : 1; } "
            "__noinline__ int g(int n) { return n ? f(n - 1) * f(n / 3) + 1 : 2; }",
            "op->y[0] = f(op->n);",
            "recursion",
        ),
        (
            "",
            "float a[200]; for (int i = 0; i < op->n; i++) a[i] = op->x[i]; op->y[0] = a[op->n / 2];",
            "stack",
        ),
        ("", "op->y[0] = ((float (*)(void))op->x)();", "through a pointer"),
        ("", "op->y[0] = __syncthreads_or(op->n);", "op_sync"),
        ("extern __shared__ float all[];", "op->y[0] = all[op->n];", "op_shared"),
        ("", "*(void **)op->y = malloc(op->n);", "scratch"),
        ("float big[300000];", "op->y[0] = big[op->n]++;", "static data"),
    ],
    ids=["recursion", "mutual", "stack", "pointer", "barrier", "dynamic shared", "malloc", "table"],
)
def test_what_would_hurt_other_ops_on_a_card_is_refused(compiler, sm, above, body, words):
    said = compiler(sm, op(body, above))
    assert said.startswith("COMPILE: mine.cu")
    assert words in said


@both
def test_an_error_inside_the_interface_leads_back_to_the_users_line(compiler, sm):
    said = compiler(sm, op("op_atomic_or(op->y, 1);"))
    assert "mine.cu:7" in said or "line 7 of mine.cu" in said


@both
def test_the_cache_serves_only_the_same_source(compiler, sm):
    assert compiler(sm, GOOD) == "compiled"
    first = compiler.image()
    assert compiler(sm, GOOD.replace("x[i]", "x[0]")) == "compiled"
    assert compiler.image() != first
    assert compiler(sm, GOOD) == "cached"
    assert compiler.image() == first


@card_only
def test_nvrtc_works_from_the_toolkits_folder_alone(compiler, sm):
    if not any(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")).glob("lib64/libnvrtc.so.*")):
        pytest.skip("needs NVRTC in a toolkit's folder")
    (loader,) = set(re.findall(r"/\S+/ld-linux\S+", Path("/proc/self/maps").read_text()))
    helper = [compiler.program, "--compile-helper", str(sm), "2048", "", "-"]
    (compiler.folder / "unit").write_text("float twice(float v) { return 2 * sinf(v); }")
    command = ["sh", "-c", 'exec "$@" <unit 3>image', "sh", loader, "--inhibit-cache", *helper]
    env = {**os.environ, "LD_LIBRARY_PATH": ""}
    done = subprocess.run(command, cwd=compiler.folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert (compiler.folder / "image").read_bytes().startswith(b"\x7fELF")


@card_only
def test_the_cache_keeps_targets_apart(compiler, sm):
    assert [compiler(target, GOOD) for target in (sm, 80, CPU, sm)] == ["compiled"] * 3 + ["cached"]


@both
def test_headers_come_with_the_op_and_count_for_the_cache(compiler, sm):
    source = op("op->y[0] = value();", '#include "lib/a.h"\n # include"lib/a.h"\n#include "float.h"')
    outer = '\ufeff#pragma once\r\n#include "../b.h"\r\nOP_FUNCTION float value(void) { return B; }'
    inner = '#ifndef B\n#define B {}\n#include "lib/a.h"\n#endif\n#if 0\n#include "absent.h"\n#endif\n'
    said, images = [], []
    for value in (1, 2, 1):
        said.append(compiler(sm, source, headers={"lib/a.h": outer, "../b.h": inner.format(value)}))
        images.append(compiler.image())
    assert said == ["compiled", "compiled", "cached"]
    assert images[0] == images[2] != images[1]


@both
def test_an_error_names_its_line_in_a_header_and_after_one(compiler, sm):
    source = op("op->y[0] = VALUE;", '#include "a.h"')
    assert compiler(sm, source, headers={"a.h": "\nint a = zork;\n"}).startswith("COMPILE: a.h:2:")
    assert compiler(sm, source, headers={"a.h": "\n\n\n"}).startswith("COMPILE: mine.cu:7:")


@both
def test_a_header_in_the_working_folder_is_not_found(compiler, sm):
    (compiler.folder / "a.h").write_text("#define VALUE 1\n")
    said = compiler(sm, op("op->y[0] = VALUE;", '#include "a.h"'))
    assert said.startswith("COMPILE: mine.cu:4:")
    assert "a.h did not come with the op" in said


def test_a_changed_header_is_not_served_from_the_cache(compiler):
    header = compiler.folder / "mine.h"
    for value in (1, 2):
        header.write_text(f"#define VALUE {value}\n")
        assert compiler(CPU, op("op->y[0] = VALUE;", f'#include "{header}"')) == "compiled"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: data[:200] + b"?" + data[201:],
    ],
    ids=["empty", "cut", "image", "key"],
)
def test_a_damaged_entry_is_compiled_again(compiler, damage):
    assert compiler(CPU, GOOD) == "compiled"
    (entry,) = compiler.cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiler(CPU, GOOD), compiler(CPU, GOOD)] == ["compiled", "cached"]


@pytest.mark.parametrize(("count", "size_bytes", "kept"), [(300, 1, 255), (10, 10 << 20, 6)])
def test_the_cache_drops_its_oldest_entries_and_nothing_else(compiler, count, size_bytes, kept):
    compiler.cache.mkdir()
    names = [f"compiled-{i:016x}" for i in range(count)]
    for age, name in enumerate([*names, "notes.txt"]):
        with (compiler.cache / name).open("wb") as file:
            file.truncate(size_bytes)
        os.utime(compiler.cache / name, (0, 1e9 - age))
    assert [compiler(CPU, GOOD), compiler(CPU, GOOD)] == ["compiled", "cached"]
    assert set(os.listdir(compiler.cache)) & {*names, "notes.txt"} == {*names[:kept], "notes.txt"}


def test_a_cache_that_cannot_be_written_only_costs_time(compiler):
    compiler.cache.write_text("not a folder")
    assert [compiler(CPU, GOOD), compiler(CPU, GOOD)] == ["compiled", "compiled"]


def test_compiles_at_once_share_a_cache(compiler):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        said = list(pool.map(lambda i: compiler(CPU, GOOD, name=f"{i}.cu"), range(4)))
    assert said == ["compiled"] * 4
    assert [compiler(CPU, GOOD, name=f"{i}.cu") for i in range(4)] == ["cached"] * 4


def processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [link.parent.name] if link.readlink() == folder else []
        except OSError:
            continue
    return found


@both
def test_a_compile_that_never_ends_is_stopped_with_all_its_processes(compiler, sm):
    doubling = "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(50))
    said = compiler(sm, op("M50", f"#define M0\n{doubling}"), timeout_ms=300)
    assert said.startswith("COMPILE: mine.cu")
    assert "compile_timeout_ms" in said
    while processes_in(compiler.folder):
        time.sleep(0.01)


@both
def test_a_compile_past_its_memory_is_stopped(compiler, sm):
    doubling = "".join(f"#define M{i + 1} M{i}, M{i}\n" for i in range(30))
    said = compiler(sm, op("", f"#define M0 1\n{doubling}const int table[] = {{M30}};"), memory_mib=100)
    assert "compile_memory_mib is 100" in said


def test_a_missing_c_compiler_is_named(compiler):
    said = compiler(CPU, GOOD, env={**os.environ, "PATH": str(compiler.folder)})
    assert said.startswith("COMPILE: ")
    assert "install gcc" in said
