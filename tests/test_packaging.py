"""What `make` and `make install` give a user. tests/systemd/ tries the package under a real systemd."""

import os
import re
import shutil
import subprocess

import pytest

from support.daemon import BUILD, ROOT

pytestmark = [
    pytest.mark.host,
    pytest.mark.skipif(
        bool(os.environ.get("GPUCOMM_SANITIZE")), reason="a sanitized build is never installed"
    ),
]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def make(*arguments):
    """Takes the programs as they are: other flags than the build's own would rebuild them under the tests."""
    as_built = ["--old-file=daemon", "--old-file=lib", "--old-file=cli"]
    return run("make", "-C", ROOT, *as_built, f"BUILD={BUILD}", *arguments, env={"PATH": os.environ["PATH"]})


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def need(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    make("install", f"PREFIX={folder}")
    return folder


def test_install_and_uninstall_leave_the_administrators_settings_alone(tmp_path):
    staged = tmp_path / "with space"
    make("install", "PREFIX=/usr", f"DESTDIR={staged}")
    assert files(staged) >= {
        "usr/bin/gpucommd",
        "usr/bin/gpucomm",
        "usr/lib/systemd/system/gpucommd@.socket",
        "usr/lib/systemd/system/gpucommd.service.d/sandbox.conf",
        "usr/lib/systemd/user/gpucommd.service",
        "usr/lib/systemd/user/gpucommd-mps.service",
        "usr/lib/sysusers.d/gpucommd.conf",
        "usr/share/bash-completion/completions/gpucomm",
        "usr/share/man/man1/gpucomm.1",
        "usr/share/man/man3/libgpucomm.3",
        "usr/share/man/man5/gpucommd.conf.5",
        "usr/share/man/man8/gpucommd.8",
    }
    assert str(staged) not in (staged / "usr/lib/pkgconfig/gpucomm.pc").read_text()

    (staged / "etc/gpucommd.conf").write_text("device = 1\n")
    make("install", "PREFIX=/usr", f"DESTDIR={staged}")
    make("uninstall", "PREFIX=/usr", f"DESTDIR={staged}")
    assert files(staged) == {"etc/gpucommd.conf"}
    assert (staged / "etc/gpucommd.conf").read_text() == "device = 1\n"


@pytest.mark.parametrize("static", [False, True])
def test_a_program_links_with_the_installed_library(prefix, tmp_path, static):
    source = tmp_path / "main.c"
    source.write_text(
        "#include <gpucomm.h>\nvoid (*volatile used)(void);\nint main(void)\n{\n"
        "used = (void (*)(void))gpucomm_open;\nreturn 0;\n}\n"
    )
    env = {
        **os.environ,
        "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"),
        "LD_LIBRARY_PATH": str(prefix / "lib"),
    }
    flags = run("pkg-config", "--cflags", "--libs", *["--static"] * static, "gpucomm", env=env).stdout.split()
    if static:
        flags[flags.index("-lgpucomm")] = "-l:libgpucomm.a"
    run("cc", source, "-o", tmp_path / "main", *flags)
    run(tmp_path / "main", env=env)
    assert ("libgpucomm.so.1" in run("ldd", tmp_path / "main", env=env).stdout) != static


@pytest.mark.parametrize(
    ("library", "table"), [("libgpucomm.so", "--dynamic"), ("libgpucomm.a", "--extern-only")]
)
def test_the_library_defines_only_its_own_names(prefix, library, table):
    listing = run("nm", table, "--defined-only", prefix / "lib" / library).stdout
    names = re.findall(r"^\w+ [^A] (\w+)", listing, re.MULTILINE)
    assert "gpucomm_open" in names
    assert [name for name in names if not name.startswith("gpucomm_")] == []


def test_the_installed_demo_is_a_program(prefix):
    assert os.access(prefix / "share/doc/gpucommd/examples/demo.sh", os.X_OK)


def test_the_daemon_needs_no_cuda_library_to_start(prefix):
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "--dynamic", prefix / "bin/gpucommd").stdout)
    assert "libuv.so.1" in needed
    assert [name for name in needed if name.startswith(("libcuda", "libnv"))] == []


def test_systemd_accepts_the_units_at_any_prefix(prefix):
    need("systemd-analyze")
    units = prefix / "lib/systemd/system"
    assert (
        f"ExecStart={prefix}/bin/gpucommd --config {prefix}/etc/" in (units / "gpucommd.service").read_text()
    )
    names = ["gpucommd.service", "gpucommd.socket", "gpucommd@1.service", "gpucommd@1.socket"]
    result = run("systemd-analyze", "verify", "--man=no", *(units / name for name in names))
    assert "gpucommd" not in result.stderr


def test_the_man_pages_format_without_a_warning(prefix):
    need("man")
    pages = list((prefix / "share/man").glob("man*/*"))
    assert len(pages) >= 4
    for page in pages:
        assert run("man", "--warnings", "--local-file", page).stderr == ""


@pytest.mark.parametrize(
    ("previous", "current", "offered"),
    [
        ("gpucommd", "--idle", ["--idle-park-ms"]),
        ("--check", "--sock", ["--socket", "--socket-mode"]),
        ("--backend", "c", ["cuda", "cpu"]),
        ("--tile-timeout-ms", "", ["never"]),
        ("--device", "", []),
    ],
)
def test_completion_offers_flags_and_their_values(prefix, previous, current, offered):
    script = '. "$1"; _gpucommd "$2" "$3" "$4"; echo "${COMPREPLY[@]}"'
    completion = prefix / "share/bash-completion/completions/gpucommd"
    result = run("bash", "-c", script, "bash", completion, prefix / "bin/gpucommd", current, previous)
    assert result.stdout.split() == offered


def test_the_debian_package_has_the_programs_version(prefix):
    version = run(prefix / "bin/gpucommd", "--version").stdout.split()[1]
    assert (ROOT / "debian/changelog").read_text().startswith(f"gpucommd ({version})")


def test_plain_make_names_every_missing_package(tmp_path):
    result = subprocess.run(
        ["make", "-C", ROOT, f"BUILD={tmp_path}", "CUDA=no"],
        env={"PATH": os.environ["PATH"], "PKG_CONFIG_LIBDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode != 0
    assert "apt-get install libmsgpack-dev libuv1-dev libsystemd-dev libinih-dev" in result.stderr
    assert list(tmp_path.rglob("*.o")) == []


@pytest.mark.parametrize(
    ("release", "too_old"), [("9.2", True), ("11.8", True), ("12.0", False), ("13.1", False)]
)
def test_a_toolkit_that_is_too_old_gives_the_cpu_back_end_and_says_why(tmp_path, release, too_old):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.89'\n")
    nvcc.chmod(0o755)
    command = ["make", "-n", "-C", ROOT, f"BUILD={tmp_path}/build", f"NVCC={nvcc}", "daemon"]
    plan = subprocess.run(
        command, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True, check=True
    ).stdout
    assert (f"nvcc is from CUDA {release} and the worker needs 12.0 or later" in plan) == too_old
    assert ("worker.fatbin" in plan) != too_old
