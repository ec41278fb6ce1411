"""What the commands do: set JAX up, read the cohort, fit, and write a run's folder."""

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
from bayesstack.cli.compile_cache import keep_compiled_code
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


def _csv(table: pd.DataFrame) -> Callable[[Path], object]:
    # With the byte-order mark, Excel reads accented names correctly; plain ASCII needs none.
    text = table_csv(table)
    return lambda path: path.write_text(text, encoding="ascii" if text.isascii() else "utf-8-sig")


def _picture(draw: Callable[[Any], Any]) -> Callable[[Path], object]:
    def write(path: Path) -> None:
        import matplotlib

        matplotlib.use("agg")
        from bayesstack import plots

        draw(plots).savefig(path, dpi=200)

    return write


def _has_outside_learner(options: SimpleNamespace) -> bool:
    """Whether the curves hold a scikit-learn model, which cannot be saved."""
    return bool({"forest", "boosting"} & {name.lower() for name in names_in(options.learner)})


def _groups(options: SimpleNamespace, columns: pd.Index) -> dict[str, list[str]] | None:
    groups = {name: [name] for name in names_in(options.groups, columns)}
    for text in options.group or ():
        label, named, members = ("", "", text) if text in columns else text.partition("=")
        label, members = (label.strip(), members) if named else (text, text)
        if label in groups:
            raise InputError(f"Two groups are labelled {label!r}. Give each its own label.")
        groups[label] = names_in([members], columns)
    return groups or None


def _importance(cohort: CohortFile, options: SimpleNamespace, work: Path) -> Outputs:
    X, y, model = cohort.X, cohort.y, load_model(options.model)
    nuisance: Any = stacking_from(options, model)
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
    kept = replace(result, nuisance=None) if _has_outside_learner(options) else result
    return repr(result), {
        "importance.csv": _csv(result.table),
        "importance.png": _picture(lambda _: result.plot(time_unit=options.time_unit)),
        "report.html": lambda path: result.report(path, time_unit=options.time_unit),
        "result.nc": lambda path: save(kept, path),
    }


def _curve_files(
    fitted: Any, new: CohortFile, times: np.ndarray, alpha: float, start: float | None
) -> dict[str, Callable[[Path], object]]:
    labels = new.table[new.roles["id"]] if "id" in new.roles else new.table.index.to_series()
    tables, causes = CurveTables(fitted, new.X, labels, start), fitted.causes_
    fitted.encode(new.X)  # It warns of odd values once, as each table would again.
    with warnings.catch_warnings(action="ignore", category=AnalysisWarning):
        files = {f"{name}.csv": _csv(table) for name, table in tables.by_name(times, alpha).items()}
        survival = tables.shown(None)
        files["curves.png"] = _picture(lambda plots: plots.curves(survival))
        if len(causes) > 1:
            incidence, label = tables.shown(causes[0]), f"Cumulative incidence of {causes[0]}"
            files["incidence.png"] = _picture(lambda plots: plots.curves(incidence, ylabel=label))
    return files


def _refuse_late_times(y: Any, weight: Any, times: np.ndarray, options: SimpleNamespace) -> None:
    """Before a long fit, refuse times at which even Kaplan-Meier's curve is unknown."""
    if options.direction == "prospective":
        with warnings.catch_warnings(action="ignore", category=AnalysisWarning):
            marginal = KaplanMeier(options.tail).fit(None, y, weight, False)
            refuse_unknown(marginal, None, times, options.start)


def _spread_over(times: Any, start: float | None) -> np.ndarray:
    """Up to twenty of the times, evenly by rank."""
    later = times if start is None else times[times > start]
    return np.unique(np.quantile(later, np.linspace(0.05, 1, 20), method="inverted_cdf"))


def _curves(cohort: CohortFile, options: SimpleNamespace, work: Path) -> Outputs:
    X, y, model, new = cohort.X, cohort.y, load_model(options.model), cohort
    times, alpha = times_in(options.times), number_in(options.alpha, "--alpha", 0, 1, "()")
    if options.predict is not None:  # refuse unusable new subjects before the fit, not after
        encoder = Encoder.fit(X)[0]
        new = new_subjects(options.predict, encoder, options)
        encoder.transform(new.X)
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
    stages = Checkpoint(work, model=model)
    if "fitted" in stages:
        fitted = stages["fitted"]
    else:
        stages["fitted"] = fitted = stacking_from(options, model, **settings).fit(
            X, y, cohort.column("weights"), clusters_of(cohort, options)
        )
    outputs = _curve_files(fitted, new, times, alpha, options.start)
    summary = fitted.summary_
    summary = summary if summary["failure"].any() else summary.drop(columns="failure")
    if not _has_outside_learner(options):
        outputs["model.nc"] = lambda path: save(fitted, path)
    return table_text(summary), outputs


def _predictions(fitted: Any, new: CohortFile, options: SimpleNamespace, work: Path) -> Outputs:
    times, alpha = times_in(options.times), number_in(options.alpha, "--alpha", 0, 1, "()")
    fitted.tail = options.tail or fitted.tail
    if options.start is not None:
        number_in(options.start, "--start", 0, fitted.times_[-1], "[)")
    times = _spread_over(fitted.times_, options.start) if times is None else times
    report = f"Curves for {len(new.X):,} subjects, from a {type(fitted).__name__}."
    return report, _curve_files(fitted, new, times, alpha, options.start)


def _saved_model(options: SimpleNamespace) -> CurveEstimator:
    fitted = load(options.saved, model=load_model(options.model))
    if not (isinstance(fitted, CurveEstimator) and hasattr(fitted, "times_")):
        raise InputError(
            f"{options.saved} holds no fitted model of curves. Give the model.nc that "
            "`bayesstack curves` writes, or a curve estimator saved with bs.save."
        )
    return fitted


def _say(text: str) -> None:
    if jax.process_index() == 0:
        print(text, flush=True)


def run(command: str, options: SimpleNamespace) -> None:
    """Carry out a command. In a multi-process job only the first process prints and writes."""
    keep_compiled_code()
    is_flat(getattr(options, "tail", None), "--tail")
    job: Callable[[CohortFile, SimpleNamespace, Path], Outputs]
    if command == "predict":
        fitted = _saved_model(options)
        cohort, job = new_subjects(options.file, fitted, options), partial(_predictions, fitted)
    else:
        join_processes(options)
        cohort, job = cohort_from(options), {"vim": _importance, "curves": _curves}[command]
    _say(f"{cohort!r}\n")
    for path in (options.model, getattr(options, "predict", None)):
        if path is not None and not path.is_file():
            raise InputError(f"There is no file {str(path)!r}.")
    with closing(RunFolder.for_command(command, vars(options))) as folder:
        _run_in(folder, partial(job, cohort, options), options)


def _run_in(folder: RunFolder, job: Callable[[Path], Outputs], options: SimpleNamespace) -> None:
    first, finished = jax.process_index() == 0, True
    try:
        finished = first and folder.open(options.overwrite)
    finally:  # the other processes must hear of a refusal too
        go_on = all_agree(not finished)
    if not go_on:
        if first and folder.record["command"] == "vim":
            _say(f"{load(options.out / 'result.nc')!r}\n")
        _say(f"This run is finished already, in {options.out}. Give --overwrite to do it again.")
        return
    if any(Checkpoint(folder.work)):
        _say("Resuming from the last finished stage.\n")
    try:
        with precision("float32") if options.float32 else nullcontext():
            report, outputs = job(folder.work)
    except InputError:
        if first:
            folder.abandon_if_empty()
        raise
    if first:
        folder.publish(outputs)
    _say(f"{report}\n\nWrote {', '.join(outputs)} and run.json in {options.out}")
