"""Export to one file of plain C99, printed from the same formulas as the kernels."""

import re
import textwrap

import numpy as np

from .. import __version__
from ..engines.emit.c import CRenderer, c_type, literal
from ..engines.emit.c_listing import Line
from ..engines.emit.emitter import Emitter
from ..engines.emit.values import Pointer, Value
from ..engines.kernels.one_row import RowNetwork
from ..mlp import MLP

TYPES = {"f32": "float", "f64": "double", "i64": "int32_t", "u32": "uint32_t", "u64": "uint64_t"}
KEYWORDS = (
    "auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|"
    "inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef|"
    "union|unsigned|void|volatile|while|bool|true|false|main|sqrt"
)
MAX_PARAMETERS = 2**31 - 1  # indices are 32 bits wide, which suits a microcontroller


class _PlainC(CRenderer):
    """Scalars only, with no extension of the language and no call but for a formula's sqrt."""

    def __init__(self, name: str, dtype: np.dtype) -> None:
        super().__init__(x86_bytes=0)
        self.name = name
        self.dtype = dtype
        self.tables: list[str] = []
        self.buffers: list[str] = []

    def array(self, name: str, dtype: np.dtype) -> Pointer:
        return Pointer(self, self.listing.add(Line("alias", name)), dtype)

    def table(self, name: str, values: np.ndarray) -> Pointer:
        if not np.isfinite(values).all():
            raise ValueError(f"the network's {name} are not all finite")
        numbers = ", ".join(literal(number, values.dtype) for number in values.tolist())
        lines = textwrap.fill(
            numbers, 100, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
        )
        declared = f"static const {c_type(values.dtype)} {self.name}_{name}[{len(values)}]"
        self.tables.append(f"{declared} = {{\n{lines}\n}};")
        return self.array(f"{self.name}_{name}", values.dtype)

    def buffer(self, name: str, count: int) -> Pointer:
        self.buffers.append(f"    {c_type(self.dtype)} {name}[{count}];")
        return self.array(name, self.dtype)

    def offset(self, place: Pointer, elements: Value) -> Line:
        """Never a variable, which would need the array's constness."""
        operands = place.raw, elements.raw
        return self.listing.add(Line("alias", "{0} + {1}", operands, infix=True))

    def load(self, place: Pointer, lanes: int) -> Line:
        return self._value(c_type(place.dtype), "*({0})", place)

    def store(self, place: Pointer, value: Value) -> None:
        self._effect("*({0}) = {1}", place, value)

    def absolute(self, x: Value) -> Line:
        return self.select(x < 0, -x, x)

    def reinterpret(self, x: Value, dtype: np.dtype) -> Line:
        union = f"union {{{{ {c_type(x.dtype)} from; {c_type(dtype)} to; }}}}"
        return self._value(c_type(dtype), f"(({union}){{{{{{0}}}}}}).to", x)


def to_c(net: MLP, name: str = "predict") -> str:
    """The source of `void name(const float *x, float *out)`, which is `net.predict` on one row.

    A float64 network takes and gives double. It needs no library, heap or static variable.
    """
    if (
        not isinstance(name, str)
        or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", name)
        or re.fullmatch(KEYWORDS, name)
    ):
        raise ValueError(f"name must be a C identifier that starts with a letter, not {name!r}")
    learner = net._learner
    learner.require_scaling()
    if learner.architecture.parameter_count > MAX_PARAMETERS:
        raise ValueError(f"a network in C has at most {MAX_PARAMETERS:,} parameters")

    out = _PlainC("NAME", net.dtype)  # a stand-in, so that the user's name is never rewritten
    x, results = out.array("x", net.dtype), out.array("out", net.dtype)
    RowNetwork(learner.model).write(
        Emitter(out, net.dtype, lanes=1),
        out,
        read=lambda index: (x + index).load(),
        write=lambda index, y: (results + index).store(y),
    )
    body, real = out.listing.text(), c_type(net.dtype)
    headers = ["stdbool", "stdint"] + (["math"] if re.search(r"sqrt|INFINITY|NAN", body) else [])
    widths = "-".join(map(str, net.layers))
    parts = [
        f"/* A {widths} network, written by fastmlp {__version__}.\n"
        " * Do not compile it with -ffast-math, which would break its exp and sin. */",
        "\n".join(f"#include <{header}.h>" for header in headers),
        *out.tables,
        f"/* x holds {net.layers[0]} inputs, and out gets {net.layers[-1]} outputs. */\n"
        + "\n".join([f"void NAME(const {real} *x, {real} *out) {{", *out.buffers, body, "}"]),
    ]
    source = re.sub(r"\b[fiu](32|64)\b", lambda found: TYPES[found[0]], "\n\n".join(parts))
    return source.replace("NAME", name) + "\n"
