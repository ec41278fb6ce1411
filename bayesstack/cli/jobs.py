"""What the commands do: set JAX up, read the cohort, fit, and write a run's folder.

``app`` calls ``run``, which chooses the command's job: ``_importance``, ``_curves`` or
``_predictions``. A job takes the cohort, the options and a folder for checkpoints, and returns
``Outputs``. ``RunFolder`` then writes the files.
"""

import warnings
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
import pandas as pd

from bayesstack.cli.cohorts import clusters_of, cohort_from, new_subjects
from bayesstack.cli.curve_tables import CurveTables, refuse_unknown
from bayesstack.cli.inputs import learner_from, load_model, names_in, stacking_from, times_in
from bayesstack.cli.processes import join_processes
from bayesstack.cli.run_folder import RunFolder
from bayesstack.compute.runtime import all_agree, precision
from bayesstack.data.features import Encoder
from bayesstack.data.values import number_in
from bayesstack.errors import AnalysisWarning, InputError
from bayesstack.importance.inputs.two_phase import TwoPhase
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.importance.shapley import shapley
from bayesstack.importance.vim import vim
from bayesstack.io.cohort_file import CohortFile
from bayesstack.io.saving import Checkpoint, load, save
from bayesstack.survival.base import CurveEstimator
from bayesstack.survival.kaplan_meier import KaplanMeier
from bayesstack.survival.stacking import GlobalStacking
from bayesstack.survival.tails import is_flat
from bayesstack.text import table_csv, table_text

type Outputs = tuple[str, dict[str, Callable[[Path], object]]]
"""The text to print and, under each output file's name, a function that writes it to a path."""

# Figures are saved at this many dots per inch.
_FIGURE_DPI = 200
# Without --times, curves are given at this many evenly spaced quantiles, from 1 / 20 up to 1.
_DEFAULT_TIMES = 20
_FIRST_QUANTILE = 0.05


def _csv(table: pd.DataFrame) -> Callable[[Path], object]:
    # With the byte-order mark, Excel reads accented names correctly; plain ASCII needs none.
    """Return a function that writes the table as CSV."""
    text = table_csv(table)
    return lambda path: path.write_text(text, encoding="ascii" if text.isascii() else "utf-8-sig")


def _picture(draw: Callable[[Any], Any]) -> Callable[[Path], object]:
    """Return a function that saves a figure. ``draw`` makes it, given the ``plots`` module."""

    def write(path: Path) -> None:
        import matplotlib

        matplotlib.use("agg")
        from bayesstack import plots

        draw(plots).savefig(path, dpi=_FIGURE_DPI)

    return write


def _has_outside_learner(options: SimpleNamespace) -> bool:
    """Return whether the curves hold a scikit-learn model, which cannot be saved."""
    return bool({"forest", "boosting"} & {name.lower() for name in names_in(options.learner)})


def _groups(options: SimpleNamespace, columns: pd.Index) -> dict[str, list[str]] | None:
    """Read ``--groups`` and ``--group`` as a map from labels to columns, or ``None`` if unset."""
    groups = {name: [name] for name in names_in(options.groups, columns)}
    for text in options.group or ():
        label, has_label, members = ("", "", text) if text in columns else text.partition("=")
        label, members = (label.strip(), members) if has_label else (text, text)
        if label in groups:
            raise InputError(f"Two groups are labelled {label!r}. Give each its own label.")
        groups[label] = names_in([members], columns)
    return groups or None


def _importance(cohort: CohortFile, options: SimpleNamespace, work: Path) -> Outputs:
    """Estimate variable importance, for the ``vim`` command."""
    X, y = cohort.X, cohort.y
    model = load_model(options.model)
    nuisance: Any = stacking_from(options, model)
    # If the options leave the estimator at its defaults, the analysis uses its own default curves.
    if repr(nuisance) == repr(GlobalStacking()):
        nuisance = None
    sampled, probability = cohort.column("sampled"), cohort.column("probability")
    if sampled is None and probability is not None:
        raise InputError("--probability needs --sampled.")
    continuous = isinstance(y, pd.Series) and y.nunique() > 2
    analyse: Callable[..., ImportanceResult] = shapley if options.shapley else vim
    result = analyse(
        X,
        y,
        measure=names_in(options.measure) or ("r_squared" if continuous else "auc"),
        times=times_in(options.times),
        groups=_groups(options, X.columns),
        baseline=None if options.baseline is None else names_in(options.baseline, X.columns),
        adjust=names_in(options.adjust, X.columns),
        nuisance=nuisance,
        oracle=learner_from(options.oracle, options, None, classifier=False),
        sample_weight=cohort.column("weights"),
        cluster=clusters_of(cohort, options),
        start=options.start,
        random_state=options.seed,
        two_phase=None if sampled is None else TwoPhase(sampled, probability),
        checkpoint=Checkpoint(work, model=model),
        correction="fwer" if options.correction is None else options.correction,
        **{
            name: getattr(options, name)
            for name in (
                "folds",
                "inference",
                "repeats",
                "alpha",
                "clip",
                "bootstrap",
                "training_rows",
            )
        },
    )
    saveable = replace(result, nuisance=None) if _has_outside_learner(options) else result
    return repr(result), {
        "importance.csv": _csv(result.table),
        "importance.png": _picture(lambda _: result.plot(time_unit=options.time_unit)),
        "report.html": lambda path: result.report(path, time_unit=options.time_unit),
        "result.nc": lambda path: save(saveable, path),
    }


def _curve_files(
    fitted: Any, subjects: CohortFile, times: np.ndarray, alpha: float, start: float | None
) -> dict[str, Callable[[Path], object]]:
    """Predict the subjects' curves, and return the writers of their tables and plots."""
    labels = (
        subjects.table[subjects.roles["id"]]
        if "id" in subjects.roles
        else subjects.table.index.to_series()
    )
    tables = CurveTables(fitted, subjects.X, labels, start)
    causes = fitted.causes_
    # Encoding warns of odd values once. Each table would repeat the warnings, so they are silenced.
    fitted.encode(subjects.X)
    with warnings.catch_warnings(action="ignore", category=AnalysisWarning):
        files = {f"{name}.csv": _csv(table) for name, table in tables.by_name(times, alpha).items()}
        survival = tables.shown(None)
        files["curves.png"] = _picture(lambda plots: plots.curves(survival))
        if len(causes) > 1:
            incidence = tables.shown(causes[0])
            label = f"Cumulative incidence of {causes[0]}"
            files["incidence.png"] = _picture(lambda plots: plots.curves(incidence, ylabel=label))
    return files


def _refuse_late_times(y: Any, weight: Any, times: np.ndarray, options: SimpleNamespace) -> None:
    """Before a long fit, refuse times at which even Kaplan-Meier's curve is unknown."""
    if options.direction == "prospective":
        with warnings.catch_warnings(action="ignore", category=AnalysisWarning):
            marginal = KaplanMeier(options.tail).fit(None, y, weight, False)
            refuse_unknown(marginal, None, times, options.start)


def _spread_over(times: Any, start: float | None) -> np.ndarray:
    """Choose up to twenty of the times after ``start``, evenly spaced by rank."""
    later = times if start is None else times[times > start]
    return np.unique(
        np.quantile(later, np.linspace(_FIRST_QUANTILE, 1, _DEFAULT_TIMES), method="inverted_cdf")
    )


def _curves(cohort: CohortFile, options: SimpleNamespace, work: Path) -> Outputs:
    """Fit a stacking estimator and predict from it, for the ``curves`` command."""
    X, y = cohort.X, cohort.y
    model = load_model(options.model)
    subjects = cohort
    times = times_in(options.times)
    alpha = number_in(options.alpha, "--alpha", 0, 1, "()")
    if options.predict is not None:  # refuse unusable new subjects before the fit, not after
        encoder = Encoder.fit(X)[0]
        subjects = new_subjects(options.predict, encoder, options)
        encoder.transform(subjects.X)
    if options.start is not None:
        number_in(options.start, "--start", 0, y["time"][y["event"]].max(), "[)")
    if times is None:
        times = _spread_over(y["time"][y["event"]], options.start)
    _refuse_late_times(y, cohort.column("weights"), times, options)
    settings = {
        "direction": options.direction,
        "time_basis": options.time_basis,
        "random_state": options.seed,
        "tail": options.tail,
    }
    checkpoint = Checkpoint(work, model=model)
    if "fitted" in checkpoint:
        fitted = checkpoint["fitted"]
    else:
        checkpoint["fitted"] = fitted = stacking_from(options, model, **settings).fit(
            X, y, cohort.column("weights"), clusters_of(cohort, options)
        )
    outputs = _curve_files(fitted, subjects, times, alpha, options.start)
    summary = fitted.summary_
    summary = summary if summary["failure"].any() else summary.drop(columns="failure")
    if not _has_outside_learner(options):
        outputs["model.nc"] = lambda path: save(fitted, path)
    return table_text(summary), outputs


def _predictions(
    fitted: Any, subjects: CohortFile, options: SimpleNamespace, work: Path
) -> Outputs:
    """Predict from a saved model, for the ``predict`` command, which needs no checkpoints."""
    times = times_in(options.times)
    alpha = number_in(options.alpha, "--alpha", 0, 1, "()")
    fitted.tail = options.tail or fitted.tail
    if options.start is not None:
        number_in(options.start, "--start", 0, fitted.times_[-1], "[)")
    times = _spread_over(fitted.times_, options.start) if times is None else times
    report = f"Curves for {len(subjects.X):,} subjects, from a {type(fitted).__name__}."
    return report, _curve_files(fitted, subjects, times, alpha, options.start)


def _saved_model(options: SimpleNamespace) -> CurveEstimator:
    """Load the file given to ``predict``, and refuse anything but a fitted curve estimator."""
    fitted = load(options.saved, model=load_model(options.model))
    if not (isinstance(fitted, CurveEstimator) and hasattr(fitted, "times_")):
        raise InputError(
            f"{options.saved} holds no fitted model of curves. Give the model.nc that "
            "`bayesstack curves` writes, or a curve estimator saved with bs.save."
        )
    return fitted


def _say(text: str) -> None:
    """Print from the first process only."""
    if jax.process_index() == 0:
        print(text, flush=True)


def run(command: str, options: SimpleNamespace) -> None:
    """Carry out a command. In a multi-process job only the first process prints and writes."""
    # This call is made only to refuse an unknown --tail before any work.
    is_flat(getattr(options, "tail", None), "--tail")
    job: Callable[[CohortFile, SimpleNamespace, Path], Outputs]
    if command == "predict":
        fitted = _saved_model(options)
        cohort = new_subjects(options.file, fitted, options)
        job = partial(_predictions, fitted)
    else:
        join_processes(options)
        cohort = cohort_from(options)
        job = {"vim": _importance, "curves": _curves}[command]
    _say(f"{cohort!r}\n")
    for path in (options.model, getattr(options, "predict", None)):
        if path is not None and not path.is_file():
            raise InputError(f"There is no file {str(path)!r}.")
    with closing(RunFolder.for_command(command, vars(options))) as folder:
        _run_in(folder, partial(job, cohort, options), options)


def _run_in(folder: RunFolder, job: Callable[[Path], Outputs], options: SimpleNamespace) -> None:
    """Run a job in its folder and publish the outputs, unless that run is finished already."""
    is_first_process = jax.process_index() == 0
    finished = True  # This stays true if opening the folder raises, so every process stops.
    try:
        finished = is_first_process and folder.open(options.overwrite)
    finally:  # the other processes must hear of a refusal too
        go_on = all_agree(not finished)
    if not go_on:
        if is_first_process and folder.record["command"] == "vim":
            _say(f"{load(options.out / 'result.nc')!r}\n")
        _say(f"This run is finished already, in {options.out}. Give --overwrite to do it again.")
        return
    if any(Checkpoint(folder.work)):
        _say("Resuming from the last finished stage.\n")
    try:
        with precision("float32") if options.float32 else nullcontext():
            report, outputs = job(folder.work)
    except InputError:
        if is_first_process:
            folder.abandon_if_empty()
        raise
    if is_first_process:
        folder.publish(outputs)
    _say(f"{report}\n\nWrote {', '.join(outputs)} and run.json in {options.out}")
