"""One fit: folds, the encoding, the members and their blend."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from tqdm.auto import tqdm

from ..base.errors import BackendError
from ..formulas.objective import Loss
from ..mlp import MLP
from .blending import blend
from .columns import Column
from .encoder import Encoder
from .encoding import Training, fit_encoder
from .ensemble import Ensemble, network, workers
from .folds import few_distinct_rows, grouped_folds, stratified_folds
from .member import Member, Problem, Rows, train_member
from .recipes import Effort, Recipe

MOST_AIMS = 12  # classes whose frequencies describe a large category


class Examples(NamedTuple):
    values: list[np.ndarray]  # one array for each column
    targets: np.ndarray  # class indices, or values in standard units
    weights: np.ndarray
    groups: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Examples":
        groups = None if self.groups is None else self.groups[rows]
        values = [column[rows] for column in self.values]
        return Examples(values, self.targets[rows], self.weights[rows], groups)

    def with_weight(self) -> "Examples":
        return self if self.weights.all() else self.take(self.weights > 0)


class Outcome(NamedTuple):
    ensemble: Ensemble
    importances: np.ndarray
    # The blended outputs of rows that their networks did not train on, and those rows' targets and
    # weights. None if no row could be spared.
    held_out: tuple[np.ndarray, np.ndarray, np.ndarray] | None


@dataclass
class Fit:
    columns: list[Column]
    loss: Loss
    classes: int  # 0 for regression
    prior: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of the targets and their weights
    effort: Effort
    backend: str
    threads: int | None
    progress: bool | None
    random: np.random.Generator

    def run(self, examples: Examples, validation: Examples | None) -> Outcome:
        examples = examples.with_weight()
        few = few_distinct_rows([examples.targets, *examples.values])
        if few is not None:  # each distinct row trains once, with its total weight
            first, kinds = few
            examples = examples.take(first)._replace(weights=np.bincount(kinds, examples.weights))
        examples = examples._replace(weights=examples.weights / examples.weights.mean())
        if examples.groups is None or few is not None:
            folds = stratified_folds(examples.targets, self.effort.folds, self.random)
        else:
            folds = grouped_folds(examples.groups, self.effort.folds, self.random)

        with workers(self.threads) as each:
            training = Training(self._aims(examples), examples.weights, folds, self.effort.bins)
            encoder, signals = fit_encoder(self.columns, examples.values, training, each)
            rows = self._rows(encoder, signals, examples, validation)
            all_rows = np.arange(len(folds))
            if validation is not None:
                splits = [(all_rows, np.arange(len(folds), len(rows.targets)))] * self.effort.folds
            elif few is not None:
                splits = [(all_rows, all_rows)] * self.effort.folds
            else:
                splits = [(all_rows[folds != f], all_rows[folds == f]) for f in np.unique(folds)]
            splits = splits[: self.effort.members(len(folds))]
            recipes = list(self.effort.recipes)
            prior = self.prior(examples.targets, examples.weights)
            members = self._members(each, rows, prior, recipes, splits)
        blends = validation is not None or few is None
        return self._outcome(rows, recipes, members, [held for _, held in splits], blends)

    def _aims(self, examples: Examples) -> np.ndarray:
        targets = examples.targets[:, None]
        if self.classes <= 2:
            return targets
        return targets == np.argsort(-np.bincount(examples.targets), kind="stable")[:MOST_AIMS]

    def _rows(
        self, encoder: Encoder, signals: np.ndarray, examples: Examples, validation: Examples | None
    ) -> Rows:
        """The user's validation rows follow the training rows."""
        targets, weights = examples.targets, examples.weights
        if validation is not None:
            validation = validation.with_weight()
            more = encoder.signals(np.array(validation.values, np.float64))
            signals = np.concatenate([signals, more])
            targets = np.concatenate([targets, validation.targets])
            weights = np.concatenate([weights, validation.weights / validation.weights.mean()])
        if self.classes <= 2:  # one output, which takes its targets as numbers
            targets = targets.astype(np.float32)
        return Rows(encoder, signals, targets, weights if np.ptp(weights) > 0 else None)

    def _precision(self) -> str:
        """Rounding to bfloat16 costs these networks no accuracy."""
        try:
            MLP("1-2", precision="bf16", backend=self.backend)
        except BackendError:
            return "full"
        return "bf16"

    def _members(
        self,
        each: Callable[..., Any],
        rows: Rows,
        prior: np.ndarray,
        recipes: list[Recipe],
        splits: list[tuple[np.ndarray, np.ndarray]],
    ) -> list[list[Member]]:
        """For each recipe, one for each split. Which thread trains one changes nothing."""
        classifies, cancelled = self.classes > 0, threading.Event()
        prepared = {ramps: rows.prepared(ramps) for ramps in {recipe.ramps for recipe in recipes}}
        problem = Problem(
            prepared, self.loss, prior, classifies, self.backend, self._precision(), cancelled
        )
        jobs = [
            (recipe, *split, int(self.random.integers(2**31)))
            for recipe in recipes
            for split in splits
        ]
        bar = tqdm(
            each(lambda job: train_member(problem, *job), jobs),
            total=len(jobs),
            unit="network",
            disable=None if self.progress is None else not self.progress,
            delay=0 if self.progress else 1,
        )
        try:
            members = list(bar)
        finally:
            cancelled.set()  # after Ctrl-C, the other threads stop at their next check
        return [members[start : start + len(splits)] for start in range(0, len(jobs), len(splits))]

    def _outcome(
        self,
        rows: Rows,
        recipes: list[Recipe],
        members: list[list[Member]],
        held_out: list[np.ndarray],
        blends: bool,
    ) -> Outcome:
        # For each recipe and row, the mean output of the members that held the row out.
        times_held = np.bincount(np.concatenate(held_out))
        width = members[0][0].held_out_outputs.shape[1]
        outputs = np.zeros((len(recipes), len(times_held), width), np.float32)
        for own, of_recipe in zip(outputs, members, strict=True):
            for member, held in zip(of_recipe, held_out, strict=True):
                own[held] += member.held_out_outputs / times_held[held, None]
        held = np.flatnonzero(times_held)
        outputs, targets = outputs[:, held], rows.targets[held]
        weights = np.ones(len(held)) if rows.weights is None else rows.weights[held]

        shares, offsets = np.full(len(recipes), 1 / len(recipes)), np.zeros(width)
        if blends:
            shares, offsets = blend(outputs, targets, weights, self.loss, self.classes > 0)
        networks: list[MLP] = []
        importances = np.zeros(len(self.columns))
        for recipe, share, of_recipe in zip(recipes, shares, members, strict=True):
            for member in of_recipe if share > 0 or not networks else []:
                member.weights[-1] *= share / len(of_recipe)
                member.biases[-1] *= share / len(of_recipe)
                layers = [len(member.weights[0]), *map(len, member.biases)]
                parameters = np.concatenate([*member.weights, *member.biases], axis=None)
                networks.append(network(recipe.activation, layers, parameters, self.backend))
                importances += share * self._importances(rows.encoder, member)
        if importances.any():
            importances /= importances.sum()
        blended = np.einsum("r,rij->ij", shares, outputs) + offsets
        ensemble = Ensemble(self.columns, rows.encoder, networks, offsets)
        return Outcome(ensemble, importances, (blended, targets, weights) if blends else None)

    def _importances(self, encoder: Encoder, member: Member) -> np.ndarray:
        """For each column, the mean size of what its inputs together add to the output."""
        columns = encoder.column[encoder.sources[: member.influence.shape[1]]]
        inputs = np.arange(len(columns))
        shape = len(self.columns), len(inputs)
        belongs = csr_array((np.ones(len(inputs)), (columns, inputs)), shape)
        return abs(belongs @ member.influence.T).mean(axis=1)
