"""`python -m benchmarks.report`: measure everything, and rewrite the figures in docs/.

Each section fills the space between `<!-- name -->` and `<!-- end -->` in a page.
"""

import argparse
import importlib.metadata
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from fastmlp.bench.measure import describe_machine, fresh_process

from .effort import Effort

DOCS = Path(__file__).parents[1] / "docs"


def machine(effort: Effort) -> str:
    with fresh_process() as run:
        facts = run(describe_machine)
    peers = "numba", "jax", "optax", "torch", "scikit-learn", "onnxruntime", "mpi4py"
    peers += "catboost", "lightgbm", "pytabkit"
    facts |= {name: importlib.metadata.version(name) for name in peers}
    return ", ".join(f"{name} {value}" for name, value in facts.items()) + "."


def sections(folder: Path) -> dict[str, Callable[[Effort], str]]:
    # Imported here, since each fresh process imports this module again and must stay light.
    from . import (
        batch_study,
        behaviour,
        conditions,
        own_loop,
        real_data,
        scaling,
        tabular,
        training,
    )

    functions = [
        machine,
        training.standard,
        training.random_draw,
        training.options,
        training.ceilings,
        training.prediction,
    ]
    functions += [
        conditions.busy_machine,
        conditions.changing_sizes,
        conditions.wide_frames,
        real_data.estimators,
        real_data.accuracy,
        behaviour.start_up,
        behaviour.conduct,
        behaviour.large_data,
        scaling.ranks,
        own_loop.own_loop,
        tabular.table_scaling,
        tabular.realmlp,
    ]
    return {each.__name__: each for each in functions} | {
        "batch_size": partial(batch_study.study, folder=folder),
        "real_tables": partial(tabular.real_tables, folder=folder),
    }


def rewrite(folder: Path, name: str, text: str) -> None:
    pattern = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    [page] = (page for page in folder.glob("*.md") if pattern.search(page.read_text("utf-8")))
    page.write_text(
        pattern.sub(lambda _: f"\n{text}\n\n", page.read_text("utf-8"), count=1), "utf-8"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="look for errors, and leave docs/ alone"
    )
    parser.add_argument("sections", nargs="*", help="default: all")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(DOCS, Path(scratch, "docs")) if given.quick else DOCS
        known = sections(folder)
        if unknown := set(given.sections) - set(known):
            parser.error(f"unknown sections {sorted(unknown)}: choose from {', '.join(known)}")
        for name in given.sections or known:
            text = known[name](Effort(given.quick))
            rewrite(folder, name, text)
            print(f"## {name}\n\n{text}\n", flush=True)


if __name__ == "__main__":
    main()
