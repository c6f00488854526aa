"""Report sections on training and prediction speed, on synthetic data."""

from statistics import geometric_mean
from typing import Any

from fastmlp import SGD, AdamW, losses
from fastmlp.base.machine import default_threads
from fastmlp.bench import calls
from fastmlp.bench.measure import fresh_process, time_in_turns
from fastmlp.bench.peak import peak_flops
from fastmlp.bench.workload import Workload
from fastmlp.engines import backends
from fastmlp.formulas.activations import ACTIVATIONS

from .contenders import PEERS, fastest, named, race, time_all
from .effort import Effort
from .tables import microseconds, standard_table, table
from .workloads import LOSSES, STANDARD, draw, label

DRAW_SEED = 2029  # tune on other seeds, so that this draw stays fresh
ONE_THREAD = {"1 thread": {"name": "numba", "cores": 1}}


def standard(effort: Effort) -> str:
    names = effort.some(list(STANDARD))
    entries = named("numba") | ONE_THREAD | named("c", "numpy", *PEERS)
    timings = race(entries, [STANDARD[name] for name in names], effort.repeats, effort.rounds)
    return standard_table(names, timings, peak_flops(default_threads()))


def _ratios(slower: list[Any], faster: list[Any]) -> list[float]:
    return [a.seconds / b.seconds for a, b in zip(slower, faster, strict=True) if a and b]


def _summary(title: str, ratios: list[float]) -> list[Any]:
    figures = (geometric_mean(ratios), min(ratios), max(ratios)) if ratios else (float("nan"),) * 3
    return [title, len(ratios), *(f"{figure:.2f}x" for figure in figures)]


def _best(timings: dict[str, list[Any]], *names: str) -> list[Any]:
    return [fastest(each) for each in zip(*(timings[name] for name in names), strict=True)]


def random_draw(effort: Effort) -> str:
    workloads, repeats = effort.some(draw(DRAW_SEED, 32)), min(effort.repeats, 2)
    fits = race(named("numba", "c") | ONE_THREAD, workloads, repeats, min(effort.rounds, 2))
    fits |= race(
        named(*PEERS) | {"estimator": {"name": "sklearn", "ours": True}}, workloads, repeats
    )
    steps = race(named("numba", "jax", "torch", interface="step"), workloads[:16], repeats)
    dense = [each for each in workloads if not each.entries]
    predictions = race(named("numba", "onnxruntime", interface="predict"), dense, repeats)
    ratios = _ratios(_best(fits, *PEERS), fits["numba"])
    rows = [
        _summary("`fit`: best peer ÷ numba", ratios),
        _summary("`fit`: c ÷ numba", _ratios(fits["c"], fits["numba"])),
        _summary("`fit`: 1 thread ÷ all threads", _ratios(fits["1 thread"], fits["numba"])),
        _summary(
            "`step`: best peer ÷ numba", _ratios(_best(steps, "jax", "torch"), steps["numba"])
        ),
        _summary(
            "`predict`: ONNX Runtime ÷ numba",
            _ratios(predictions["onnxruntime"], predictions["numba"]),
        ),
        _summary("estimators: scikit-learn ÷ ours", _ratios(fits["sklearn"], fits["estimator"])),
    ]
    peaks = {dtype: peak_flops(default_threads(), dtype) for dtype in ("float32", "float64")}
    shares = [
        w.flops / t.seconds / peaks[w.dtype] for w, t in zip(workloads, fits["numba"], strict=True)
    ]
    ranked = sorted(zip(ratios, shares, workloads, strict=True))
    short = [
        (label(w), f"{ratio:.2f}x", f"{share:.0%}")
        for ratio, share, w in ranked
        if ratio < 2 and share < 0.75
    ]
    return (
        f"{table(('time ratio', 'workloads', 'geometric mean', 'least', 'most'), rows)}\n\n"
        f"Through `fit`, {len(short)} of {len(workloads)} reach neither 2x nor 75% of peak:\n\n"
        + table(("workload", "best peer ÷ numba", "of peak"), short)
    )


def options(effort: Effort) -> str:
    base = STANDARD["tabular"]
    variants: dict[str, tuple[Workload, dict[str, Any]]] = {"relu, cross_entropy": (base, {})}
    variants |= {
        name: (base._replace(activation=name), {}) for name in ACTIVATIONS if name != "relu"
    }
    even = base._replace(layers="54-128-128-8")  # four means and four variances
    variants |= {
        name: ((even if name == "gaussian_nll" else base)._replace(loss=name), {})
        for name in LOSSES[1:]
    }
    for name, given in {
        "label smoothing + unit_length": {
            "loss": losses.cross_entropy(label_smoothing=0.1) + losses.unit_length
        },
        "dropout": {"dropout": 0.2},
        "clip_norm": {"clip_norm": 1.0},
        "l2 + AdamW": {"l2": 1e-4, "optimizer": AdamW()},
        "Nesterov": {"optimizer": SGD(0.01, 0.9, True)},
        "standardize": {"standardize": True},
        "class_weight": {"class_weight": "balanced"},
    }.items():
        variants[name] = base, given
    with fresh_process() as run:
        names = list(variants)[:2] if effort.quick else list(variants)
        seconds = run(_in_turns, [variants[name] for name in names], 3 * effort.repeats)
    return (
        ", ".join(
            f"{name} {each / seconds[0] - 1:+.0%}"
            for name, each in zip(names[1:], seconds[1:], strict=True)
        )
        + "."
    )


def _in_turns(variants: list[tuple[Workload, dict[str, Any]]], repeats: int) -> list[float]:
    timings = time_in_turns([calls.fit(workload, **given) for workload, given in variants], repeats)
    return [timing.seconds for timing in timings]


def ceilings(effort: Effort) -> str:
    wide, image = (STANDARD["tiny" if effort.quick else name] for name in ("wide", "image"))
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
    with fresh_process(**avx2) as run:
        peak = run(peak_flops, default_threads())
    [forced] = time_all("numba", [image], 3 * effort.repeats, environment=avx2)
    text = f"With AVX2 forced, image takes {microseconds(forced)} µs a step: "
    text += f"{image.flops / forced.seconds / peak:.0%} of that target's peak, "
    text += f"which is {peak / 1e9:.0f} GFLOP/s."
    if not backends.native("numba").target.bf16:
        return f"{text} This CPU has no AVX512-BF16."
    entries = {
        "fastmlp, bf16": {"name": "numba", "precision": "bf16"},
        "PyTorch, bf16 autocast": {"name": "torch", "autocast": True},
        "JAX, float32": {"name": "jax"},
    }
    timings = {
        name: each[0] for name, each in race(entries, [wide], effort.repeats, effort.rounds).items()
    }
    rows = [
        (name, microseconds(each), f"{each.seconds / timings['fastmlp, bf16'].seconds:.2f}x")
        for name, each in timings.items()
    ]
    return f"{table(('wide', 'µs a step', '÷ fastmlp, bf16'), rows)}\n\n{text}"


def prediction(effort: Effort) -> str:
    shapes = [("40-96-48-1", "mse"), ("784-256-128-10", "cross_entropy")]
    workloads = effort.some(
        [Workload(layers, rows, loss=loss) for layers, loss in shapes for rows in (1, 20_000)]
    )
    timings = race(
        named("numba", "c", "onnxruntime", interface="predict"),
        workloads,
        effort.repeats,
        effort.rounds,
    )
    rows = [
        (
            w.layers,
            f"{w.batch:,}",
            *map(microseconds, each),
            f"{each[2].seconds / each[0].seconds:.2f}x",
        )
        for w, *each in zip(workloads, *timings.values(), strict=True)
    ]
    return table(("layers", "rows", "numba", "c", "ONNX Runtime", "ONNX Runtime ÷ numba"), rows)
