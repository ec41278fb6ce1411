"""From command-line options to a cohort and to estimators."""

import importlib.util
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from bayesstack import learners
from bayesstack.data.features import Encoder
from bayesstack.data.files import FileOptions, read_table
from bayesstack.data.outcome import surv
from bayesstack.data.status import read_event
from bayesstack.data.values import non_negative, read_times
from bayesstack.data.visits import landmark
from bayesstack.errors import InputError, choose, listing
from bayesstack.survival.stacking import GlobalStacking, LocalStacking, Stacking
from bayesstack.text import table_text

_ROLES = (
    "time",
    "event",
    "outcome",
    "entry",
    "weights",
    "sampled",
    "probability",
    "id",
    "cluster",
    "visit_time",
)
_ONCE_A_SUBJECT = "time", "event", "entry"


def names_in(given: Iterable[str] | None, known: Any = ()) -> list[str]:
    """Names from repeated options with commas between. A known name may itself hold a comma."""
    parts = [
        part for text in given or () for part in ([text] if text in known else text.split(","))
    ]
    return [" ".join(part.split()) for part in parts if part.strip()]


def times_in(text: str | None) -> np.ndarray | None:
    """The value of --times."""
    return None if text is None else read_times(names_in([text]), "--times")


def _read(path: Path, required: list[str], options: SimpleNamespace) -> pd.DataFrame:
    how = FileOptions(options.encoding, options.delimiter, options.decimal, options.sheet)
    ignored = [*names_in(options.drop), *(options.drop or ()), getattr(options, "id", None) or ""]
    table = read_table(path, required, how, ignored)
    factors = [name for name in names_in(options.categorical, table.columns) if name in table]
    return table.astype(dict.fromkeys(factors, "category"))


@dataclass(frozen=True)
class Cohort:
    """A file's columns, by role."""

    table: pd.DataFrame
    roles: dict[str, str]
    dropped: list[str]

    @classmethod
    def read(cls, options: SimpleNamespace) -> "Cohort":
        """Read the file, and check that every column named in the options is in it."""
        roles = {r: " ".join(name.split()) for r in _ROLES if (name := getattr(options, r, None))}
        if {"time", "event", "outcome"} & set(roles) not in ({"time", "event"}, {"outcome"}):
            other = ", or else --outcome" if hasattr(options, "outcome") else ""
            raise InputError(f"Name the outcome's columns with --time and --event{other}.")
        if len(set(roles.values())) < len(roles):
            raise InputError(f"One column has two roles among {roles}. Give each its own.")
        table = _read(options.file, [name for role, name in roles.items()], options)
        for option in ("drop", "categorical"):
            named = names_in(getattr(options, option), table.columns)
            if unknown := [name for name in named if name not in table]:
                raise InputError(
                    f"--{option} names {listing(unknown)}, not among the columns: "
                    f"{listing(table.columns, 15)}."
                )
        cohort = cls(table, roles, names_in(options.drop, table.columns))
        return cohort._at_landmarks(options) if options.landmark or options.visit_time else cohort

    def _at_landmarks(self, options: SimpleNamespace) -> "Cohort":
        """From a row for each visit, which repeats the outcome, to one for each landmark."""
        if not (options.landmark and {"id", "visit_time", "time"} <= set(self.roles)):
            raise InputError("Visits need --landmark, --visit-time, --id, --time and --event.")
        roles, at = dict(self.roles), read_times(names_in(options.landmark), "--landmark")
        ignored = [roles[role] for role in _ONCE_A_SUBJECT if role in roles] + self.dropped
        visits, status = self.table.drop(columns=ignored), self.table[roles["event"]]
        X, y, ids = landmark(
            visits, self.outcome(options), at=at, id=roles["id"], time=roles.pop("visit_time")
        )
        own = {"id": ids, "event": ids.map(status.groupby(visits[roles["id"]]).first())}
        own |= {role: y.get(role, 0.0) for role in ("time", "entry") if role in roles}
        table = X.assign(**{roles[role]: column for role, column in own.items()})
        return Cohort(table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row")), roles, [])

    def clusters(self, options: SimpleNamespace) -> Any:
        """The ``cluster`` argument: that column, or else an identifier that is repeated."""
        ids, named = self.column("id"), self.column("cluster")
        repeats = ids is not None and ids.dropna().duplicated().any()
        if named is not None and repeats and (named.groupby(ids).nunique() > 1).any():
            raise InputError("Some --id is in two clusters. Give each subject one --cluster.")
        if named is not None or repeats:
            return ids if named is None else named
        return False if options.distinct_rows else None

    def column(self, role: str) -> pd.Series | None:
        """The column with a role, if there is one."""
        return self.table[self.roles[role]] if role in self.roles else None

    def features(self, table: pd.DataFrame | None = None) -> pd.DataFrame:
        """Every column with no other role, of this file or of another."""
        table = self.table if table is None else table
        return table.drop(columns=[*self.roles.values(), *self.dropped], errors="ignore")

    def new_subjects(self, path: Path, options: SimpleNamespace) -> pd.DataFrame:
        """Another file with the same features."""
        identifier = [self.roles["id"]] if "id" in self.roles else []
        return _read(path, [*self.features().columns, *identifier], options)

    def weights(self) -> np.ndarray | None:
        """The sample weights, if there are any."""
        column = self.column("weights")
        return None if column is None else non_negative(column, f"Column {column.name!r}")

    def outcome(self, options: SimpleNamespace) -> Any:
        """The outcome. In a two-phase sample it may be missing."""
        given = options.event_value, options.competing, options.censored
        values, *others = (names_in(role) or None for role in given)
        rows = self.table
        if "sampled" in self.roles:
            rows = rows.dropna(
                subset=[self.roles[r] for r in ("time", "event", "outcome") if r in self.roles]
            )
        if "outcome" not in self.roles:
            entry = rows[self.roles["entry"]] if "entry" in self.roles else None
            return surv(
                rows[self.roles["time"]], rows[self.roles["event"]], entry, values, *others
            ).reindex(self.table.index)
        if "entry" in self.roles or any(others):
            raise InputError("--entry, --competing and --censored need --time, not --outcome.")
        column = rows[self.roles["outcome"]]
        if values is not None:
            column = pd.Series(
                1.0 * read_event(column, f"Column {column.name!r}", values), column.index
            )
        return column.reindex(self.table.index)

    def description(self) -> str:
        """How each column was understood."""
        features = self.features()
        found = Encoder.fit(features)[0].describe()
        roles = {name: role for role, name in self.roles.items()}
        rows = []
        for name, column in self.table.items():
            read_as, detail = roles.get(str(name), "dropped"), ""
            if name in found.index:
                kind, levels, missing = found.loc[name]
                read_as, detail = f"feature, {kind}", levels
                if kind == "number" and column.dtype.kind in "iuf" and column.count():
                    detail = f"{column.min():g} to {column.max():g}"
                    if len(column) > 50 and column.is_unique and (column % 1 == 0).all():
                        detail += "; all differ, so --drop it if it is an identifier"
                detail = detail[:70] + (f"; {missing} missing, filled in" if missing else "")
            elif read_as == "time" and column.dtype.kind in "iuf":
                detail = f"{column.min():g} to {column.max():g}"
            rows.append((name, read_as, detail))
        shown = [row for k, row in enumerate(rows) if k < 60 or row[1] != "feature, number"]
        more = f"\n... and {len(rows) - len(shown):,} more numeric features" * (
            len(shown) < len(rows)
        )
        table = pd.DataFrame(shown, columns=["column", "read as", "values"])
        return f"{len(self.table):,} rows\n{table_text(table, left=True)}{more}"


def load_model(path: Path | None) -> Callable[..., Any] | None:
    """Run the user's file, and take its ``model``."""
    if path is None:
        return None
    spec = importlib.util.spec_from_file_location("bayesstack_user_model", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"--model is {str(path)!r}, which is not a Python file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path.name} raised {type(error).__name__}: {error}") from error
    if not callable(getattr(module, "model", None)):
        raise InputError(f"{path.name} must define a function model(design). See models/.")
    return module.model


def _trees(kind: str, classifier: bool, **settings: Any) -> Any:
    from sklearn import ensemble

    return getattr(ensemble, kind + ("Classifier" if classifier else "Regressor"))(**settings)


def learner_from(
    given: list[str] | None, options: SimpleNamespace, model: Any, classifier: bool
) -> Any:
    """One learner, or a Super Learner of several; ``None`` for the default."""
    makers: dict[str, Callable[[], Any]] = {
        "super": learners.SuperLearner,
        "mean": learners.Mean,
        "linear": learners.Linear,
        "glm": lambda: learners.Linear(penalty=0),
        "additive": learners.Additive,
        "interactions": learners.Interactions,
        "ridge": learners.Ridge,
        "trees": learners.BoostedTrees,
        "mlp": learners.MLP,
        "bayesian": lambda: learners.Bayesian(model, options.method),
        "forest": lambda: _trees("RandomForest", classifier, min_samples_leaf=20),
        "boosting": lambda: _trees(
            "HistGradientBoosting", classifier, max_depth=3, learning_rate=0.05
        ),
    }
    chosen = [choose("A learner", name.lower(), makers)() for name in names_in(given)]
    return learners.SuperLearner(chosen) if len(chosen) > 1 else next(iter(chosen), None)


def stacking_from(options: SimpleNamespace, model: Any, **more: Any) -> Stacking:
    """The curve estimator that the options describe. A model implies a Bayesian learner."""
    names = options.learner or (["bayesian"] if model is not None else None)
    bayesian = "bayesian" in [name.lower() for name in names_in(names)]
    if not bayesian and (model is not None or options.method != "laplace"):
        raise InputError(
            "--model and --method are for --learner bayesian. Add that, or leave them out."
        )
    kind = choose(
        "--stacking", options.stacking, {"global": GlobalStacking, "local": LocalStacking}
    )
    return kind(learner_from(names, options, model, classifier=True), options.bin_size, **more)
