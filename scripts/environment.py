"""What `demo`, `test` and `bench` share, on every system."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / ".venv"


def run_with(extra: str, *arguments: str) -> None:
    """Install the project and this extra into .venv, run its Python, and exit as that does."""
    programs = sysconfig.get_path("scripts", "venv", {"base": FOLDER})
    if not shutil.which("pip", path=programs):
        venv.create(FOLDER, with_pip=True, symlinks=os.name != "nt")
    shutil.rmtree(ROOT / "build", ignore_errors=True)  # so that the C backend is built afresh
    for stale in ROOT.glob("fastmlp/_kernels.*"):
        stale.unlink()
    os.environ["PATH"] = programs + os.pathsep + os.environ["PATH"]
    python = os.path.join(programs, "python")
    install = ("-m", "pip", "install", "--quiet", "--editable", f".[{extra}]")
    for command in (install, arguments):
        if status := subprocess.call([python, *command], cwd=ROOT):
            sys.exit(status)
