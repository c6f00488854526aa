# Sourced by the other scripts. `set_up FOLDER EXTRA` makes a virtual environment with the project
# in it, and builds the C backend afresh. PYTHON picks the interpreter.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

set_up() {
    [ -x "$1/bin/python" ] || "${PYTHON:-python3}" -m venv "$1"
    rm -rf build fastmlp/_kernels.*
    "$1/bin/python" -m pip install --quiet --editable ".[$2]"
    PATH="$(cd "$1/bin" && pwd):$PATH"
}
