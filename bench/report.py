"""Rewrites the figures of README.md and docs/benchmarks.md, and the plot, from a run's JSON.

A page names each block that it wants between two comments. The plot needs matplotlib.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from harness import pages, plot
from harness.session import ROOT

BLOCK = re.compile(r"(<!-- report: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def rewritten(page: Path, blocks: dict[str, list[str]]) -> str:
    text = page.read_text(encoding="utf-8")
    if (named := sorted(found[2] for found in BLOCK.finditer(text))) != sorted(blocks):
        sys.exit(f"{page} has the blocks {named}, but needs {sorted(blocks)}")
    return BLOCK.sub(lambda found: "\n".join([found[1], *blocks[found[2]], "", found[3]]), text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="as written by `bench/run.py --json`")
    parser.add_argument("--root", type=Path, default=ROOT, help="the folder that holds README.md and docs/")
    arguments = parser.parse_args()
    readme, page = arguments.root / "README.md", arguments.root / "docs" / "benchmarks.md"
    try:
        document = json.loads(arguments.json.read_text())
        if not isinstance(document, dict) or document.get("format") != 1:
            sys.exit(f"{arguments.json} was not written by bench/run.py")
        run = pages.Run(document)
        texts = {readme: rewritten(readme, pages.readme(run)), page: rewritten(page, pages.benchmarks(run))}
        plot.draw(run, page.with_suffix(".svg"))
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
    except (OSError, ImportError, json.JSONDecodeError) as error:
        sys.exit(f"{parser.prog}: {error}")
    for verdict, names in run.shortcomings().items():
        print(f"{verdict}: {' '.join(names) or 'none'}")


if __name__ == "__main__":
    main()
