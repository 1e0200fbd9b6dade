"""The manual's commands work.

A page's `sh` blocks run as one script, and then its `python` blocks as one program. They share a daemon,
and a folder that holds only a link to examples/. Blocks that cannot run unattended are fenced as `console`.
The README's run first, as they would have for a reader.
"""

import itertools
import os
import re
import signal
import subprocess
import sys
import textwrap

import pytest

from support.daemon import ROOT

PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
INTERPRETERS = {"sh": ["bash", "-eux", "-o", "pipefail"], "python": [sys.executable]}


def script_of(page, language):
    return "".join(
        textwrap.dedent(text) for kind, text in FENCE.findall(page.read_text()) if kind == language
    )


def page_id(page):
    return page.name


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(script_of(page, kind) for kind in INTERPRETERS)], ids=page_id
)
def test_the_documented_commands_run(daemon, build, tmp_path, page):
    folder = tmp_path / "work"
    folder.mkdir()
    (folder / "examples").symlink_to(ROOT / "examples")
    env = {
        **daemon.env,
        "PATH": os.pathsep.join([str(build), os.path.dirname(sys.executable), os.environ["PATH"]]),
        "PYTHONPATH": str(build / "python"),
    }
    for source, language in itertools.product(dict.fromkeys([PAGES[0], page]), INTERPRETERS):
        script, output = tmp_path / f"page.{language}", tmp_path / "output"
        script.write_text(script_of(source, language))
        with output.open("w") as log:
            process = subprocess.Popen(
                [*INTERPRETERS[language], script],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        finally:
            os.killpg(process.pid, signal.SIGKILL)  # whatever the page left in the background
            print(output.read_text(errors="replace")[-4000:])
        assert process.wait() == 0, f"the {language} blocks of {source.name} failed"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.host
@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


@pytest.mark.host
def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 22_000
