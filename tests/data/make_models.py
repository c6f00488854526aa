"""Stores one model of each kind with whichever fastmlp is imported, under its version's name."""

import json
import pickle
from pathlib import Path

import pandas as pd

import fastmlp

ROWS = pd.Series(range(90))
NUMBERS = pd.DataFrame({"a": ROWS * 7 % 31 / 8, "b": ROWS * 11 % 37 / 8})
TABLE = NUMBERS.assign(
    a=NUMBERS.a.where(ROWS % 9 > 0),
    colour=[["red", "grün", None][row % 3] for row in ROWS],
    shop=[f"shop {row % 20}" for row in ROWS],
    day=pd.date_range("2020-01-01", periods=90),
)
LABELS = (NUMBERS.a > NUMBERS.b).map({True: "more", False: "less"})


def outputs(model):
    inputs = TABLE if isinstance(model, fastmlp.TabularClassifier) else NUMBERS
    return getattr(model, "predict_proba", model.predict)(inputs[:5]).tolist()


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"models-{fastmlp.__version__}")
    folder.mkdir()
    net = fastmlp.MLP("2-5-2", "sine", input_gains=True, standardize=True)
    net.fit(NUMBERS, LABELS == "more", epochs=3)
    estimator = fastmlp.MLPClassifier(5, solver="adamw", max_iter=3, random_state=0)
    estimator.fit(NUMBERS, LABELS)
    tabular = fastmlp.TabularClassifier(effort="fast", random_state=0).fit(TABLE, LABELS)
    tabular.save(folder / "tabular.safetensors")
    (folder / "net.pickle").write_bytes(pickle.dumps(net))
    (folder / "estimator.pickle").write_bytes(pickle.dumps(estimator))
    expected = {"tabular.safetensors": tabular, "net.pickle": net, "estimator.pickle": estimator}
    (folder / "outputs.json").write_text(json.dumps({k: outputs(v) for k, v in expected.items()}))
