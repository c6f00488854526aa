"""Writes records.h and formulas.h from their Python definitions. Needs neither NumPy nor Numba."""

import ctypes
import importlib
import sys
import types
from pathlib import Path
from typing import Any

# The package's own __init__ imports NumPy, so load its folder under another name.
sys.modules["definitions"] = types.ModuleType("definitions")
sys.modules["definitions"].__path__ = [str(Path(__file__).parents[1] / "fastmlp")]
bodies, shuffle, updates, records = (
    importlib.import_module(f"definitions.{name}")
    for name in (
        "formulas.bodies",
        "formulas.shuffle",
        "formulas.updates",
        "engines.kernels.records",
    )
)

NOTICE = "/* Written by csrc/generate.py. */\n"
FIELD_TYPES = {
    ctypes.c_void_p: "void *",
    ctypes.c_int: "int ",
    ctypes.c_int64: "int64_t ",
    ctypes.c_double: "double ",
}
VALUE_TYPES = {"real": "lanes", "bits": "bits", "mask": "mask"}
INFIX = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "and_": "&", "or_": "|", "xor": "^"}
INFIX |= {
    "lshift": "<<",
    "rshift": ">>",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}
PREFIX = {"neg": "-", "invert": "~", "abs": "absolute", "sqrt": "square_root", "where": "choose"}
PREFIX |= {"to_bits": "(bits)", "from_bits": "(lanes)", "minimum": "minimum", "maximum": "maximum"}
TEMPLATE_CALLS = {
    "activate": "activate(*(const Activate *)op, worker, row, rows, {name}_formula, {results})",
    "update": "update(*(const Update *)op, worker, row, rows, {name}_formula, {results})",
    "head": "head(*(const Head *)op, worker, rows, {name}_formula, {results}, "
    "{reductions}, {maxima})",
}


def records_header() -> str:
    lines = [
        NOTICE,
        "enum {" + ", ".join(f"{k} = {v}" for k, v in records.CONSTANTS.items()) + "};",
    ]
    for record in records.RECORDS:
        lines.append("typedef struct {")
        for name, kind in record._fields_:
            declared = (
                f"{FIELD_TYPES[kind]}{name}"
                if kind in FIELD_TYPES
                else f"char {name}[{kind._length_}]"
            )
            lines.append(f"    {declared};")
        lines.append(f"}} {record.__name__};")
    return "\n".join(lines) + "\n"


def _expression(step: Any) -> str:
    operands = [f"v{position}" for position in step.operands]
    if step.operation == "input":
        return f"in->{step.literal}"
    if step.operation == "constant" and step.kind == "bits":
        return f"splat_bits({step.literal}u)"
    if step.operation == "constant":
        text = repr(step.literal).replace("inf", "INFINITY").replace("nan", "NAN")
        return f"splat((real){text})"
    if step.operation in INFIX:
        return f" {INFIX[step.operation]} ".join(operands)
    return f"{PREFIX[step.operation]}({', '.join(operands)})"


def _function(name: str, tape: Any) -> tuple[str, list[str]]:
    """A formula's C source, and its reductions."""
    lines = [f"INLINE void {name}_formula(const Inputs *in, Results *out, int pass UNUSED) {{"]
    reductions: list[str] = []
    for step, position in tape.steps.items():
        if step.operation in ("sum", "max"):
            value, operand = f"out->totals[{len(reductions)}]", f"v{step.operands[0]}"
            grown = (
                f"{value} + {operand}"
                if step.operation == "sum"
                else f"maximum({operand}, {value})"
            )
            lines.append(f"    if (pass == {len(reductions)}) {{ {value} = {grown}; return; }}")
            reductions.append(step.operation)
        else:
            value = _expression(step)
        lines.append(f"    const {VALUE_TYPES[step.kind]} v{position} UNUSED = {value};")
    lines += [f"    out->{result} = v{position};" for result, position in tape.results.items()]
    return "\n".join([*lines, "}"]), reductions


def _formulas(bits: int) -> list[str]:
    inputs: dict[str, str] = {}
    results: dict[str, str] = {}
    functions, kernels, most = [], [], 1
    for body in bodies.builtin_bodies():
        if bits == 32 and body.family not in TEMPLATE_CALLS:
            continue
        name, tape = f"{body.family}_{body.name}", body.trace(bits)
        steps = list(tape.steps)
        inputs |= {step.literal: step.kind for step in steps if step.operation == "input"}
        results |= {result: steps[position].kind for result, position in tape.results.items()}
        source, reductions = _function(name, tape)
        functions.append(source)
        most = max(most, len(reductions))
        if call := TEMPLATE_CALLS.get(body.family):
            maxima = sum(1 << i for i, operation in enumerate(reductions) if operation == "max")
            call = call.format(
                name=name, results=len(tape.results), reductions=len(reductions), maxima=maxima
            )
            kernels.append(f"    X({name}, {call})")
    fields = (
        "".join(f" {VALUE_TYPES[kind]} {name};" for name, kind in each.items())
        for each in (inputs, results)
    )
    return [
        f"typedef struct {{{next(fields)} }} Inputs;",
        f"typedef struct {{{next(fields)} lanes totals[{most}]; }} Results;",
        *functions,
        " \\\n".join(["#define FORMULA_KERNELS(X)", *kernels]),
    ]


def formulas_header() -> str:
    lists = {
        "SETTINGS": updates.SETTINGS,
        "CLOCK": updates.CLOCK,
        "SCALARS": updates.SCALARS,
        "KEYS": shuffle.KEYS,
    }
    lines = [
        f"#define {macro}(X) " + " ".join(f"X({name})" for name in names)
        for macro, names in lists.items()
    ]
    return "\n".join(
        [NOTICE, *lines, "#if BITS == 32", *_formulas(32), "#else", *_formulas(64), "#endif\n"]
    )


def write_headers(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "records.h").write_text(records_header())
    (folder / "formulas.h").write_text(formulas_header())
