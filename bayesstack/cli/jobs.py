"""What the commands do: set JAX up, read the cohort, fit, and write a run's folder."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
import pandas as pd

from bayesstack.cli.curve_tables import CurveTables
from bayesstack.cli.compile_cache import keep_compiled_code
from bayesstack.cli.inputs import (
    Cohort,
    learner_from,
    load_model,
    names_in,
    stacking_from,
    times_in,
)
from bayesstack.cli.run_folder import RunFolder, record_of
from bayesstack.data.features import Encoder
from bayesstack.data.values import number_in
from bayesstack.errors import InputError
from bayesstack.importance.two_phase import TwoPhase
from bayesstack.importance.vim import vim
from bayesstack.io.saving import Checkpoint, load, save
from bayesstack.runtime import all_agree, precision
from bayesstack.survival.stacking import GlobalStacking
from bayesstack.text import table_csv, table_text

type Outputs = tuple[str, dict[str, Callable[[Path], object]]]


def _start_jax(options: SimpleNamespace) -> None:
    """Join a multi-process job if asked, and keep compiled code between runs."""
    manual = (options.coordinator, options.processes, options.process_id)
    if any(part is not None for part in manual):
        if None in manual or not 0 <= options.process_id < options.processes:
            raise InputError(
                "Give --coordinator, --processes and a --process-id below it, together."
            )
        jax.distributed.initialize(
            *manual,
            coordinator_bind_address=options.coordinator,
            cluster_detection_method="deactivate",
        )
    elif options.distributed:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise InputError(
                f"--distributed found no cluster ({error}). Give --coordinator."
            ) from error
    keep_compiled_code()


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


def _importance(cohort: Cohort, options: SimpleNamespace, work: Path) -> Outputs:
    X, y, model = cohort.features(), cohort.outcome(options), load_model(options.model)
    nuisance: Any = stacking_from(options, model)
    if repr(nuisance) == repr(GlobalStacking()):
        nuisance = None
    sampled, probability = cohort.column("sampled"), cohort.column("probability")
    if sampled is None and probability is not None:
        raise InputError("--probability needs --sampled.")
    continuous = isinstance(y, pd.Series) and y.nunique() > 2
    result = vim(
        X,
        y,
        measure=names_in(options.measure) or ("r_squared" if continuous else "auc"),
        times=times_in(options.times),
        groups=_groups(options, X.columns),
        baseline=None if options.baseline is None else names_in(options.baseline, X.columns),
        adjust=names_in(options.adjust, X.columns),
        nuisance=nuisance,
        oracle=learner_from(options.oracle, options, None, classifier=False),
        sample_weight=cohort.weights(),
        cluster=cohort.clusters(options),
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
        "importance.png": _picture(lambda plots: plots.forest(result)),
        "result.nc": lambda path: save(kept, path),
    }


def _curve_files(
    tables: CurveTables, times: np.ndarray, tail: float
) -> dict[str, Callable[[Path], object]]:
    files = {f"{name}.csv": _csv(table) for name, table in tables.by_name(times, tail).items()}
    survival = tables.shown(None)
    files["curves.png"] = _picture(lambda plots: plots.curves(survival))
    if len(causes := tables.model.causes_) > 1:
        incidence, label = tables.shown(causes[0]), f"Cumulative incidence of {causes[0]}"
        files["incidence.png"] = _picture(lambda plots: plots.curves(incidence, ylabel=label))
    return files


def _curves(cohort: Cohort, options: SimpleNamespace, work: Path) -> Outputs:
    X, y, model = cohort.features(), cohort.outcome(options), load_model(options.model)
    new = cohort.table if options.predict is None else cohort.new_subjects(options.predict, options)
    subjects, times = cohort.features(new), times_in(options.times)
    tail = number_in(options.alpha, "--alpha", 0, 1, "()") / 2
    Encoder.fit(X)[0].transform(subjects)  # refuse unusable new subjects before the fit, not after
    if options.start is not None:
        number_in(options.start, "--start", 0, y["time"][y["event"]].max(), "[)")
    settings = {
        "direction": options.direction,
        "time_basis": options.time_basis,
        "random_state": options.seed,
    }
    stages = Checkpoint(work, model=model)
    if "fitted" in stages:
        fitted = stages["fitted"]
    else:
        stages["fitted"] = fitted = stacking_from(options, model, **settings).fit(
            X, y, cohort.weights(), cohort.clusters(options)
        )
    if times is None:
        events = y["time"][y["event"] & (y["time"] > (options.start or -1))]
        times = np.unique(np.quantile(events, np.linspace(0.05, 1, 20), method="inverted_cdf"))
    labels = new[cohort.roles["id"]] if "id" in cohort.roles else new.index.to_series()

    outputs = _curve_files(CurveTables(fitted, subjects, labels, options.start), times, tail)
    summary = fitted.summary_
    summary = summary if summary["failure"].any() else summary.drop(columns="failure")
    if not _has_outside_learner(options):
        outputs["model.nc"] = lambda path: save(fitted, path)
    return table_text(summary), outputs


def run(command: str, options: SimpleNamespace) -> None:
    """Carry out a command. In a multi-process job only the first process prints and writes."""
    _start_jax(options)
    first = jax.process_index() == 0
    say = print if first else lambda *_, **__: None
    cohort = Cohort.read(options)
    say(cohort.description() + "\n", flush=True)
    for path in (options.model, getattr(options, "predict", None)):
        if path is not None and not path.is_file():
            raise InputError(f"There is no file {str(path)!r}.")
    with closing(RunFolder.of(command, vars(options))) as folder:
        _run_in(folder, command, cohort, options)


def _run_in(folder: RunFolder, command: str, cohort: Cohort, options: SimpleNamespace) -> None:
    first, finished = jax.process_index() == 0, True
    say = print if first else lambda *_, **__: None
    try:
        finished = first and folder.open(options.overwrite)
    finally:  # the other processes must hear of a refusal too
        go_on = all_agree(not finished)
    if not go_on:
        if first and command == "vim":
            say(f"{load(options.out / 'result.nc')!r}\n")
        say(f"This run is finished already, in {options.out}. Give --overwrite to do it again.")
        return
    if any(Checkpoint(folder.work)):
        say("Resuming from the last finished stage.\n", flush=True)
    try:
        with precision("float32") if options.float32 else nullcontext():
            report, outputs = {"vim": _importance, "curves": _curves}[command](
                cohort, options, folder.work
            )
    except InputError:
        if first:
            folder.abandon_if_empty()
        raise
    if first:
        folder.publish(outputs)
    say(f"{report}\n\nWrote {', '.join(outputs)} and run.json in {options.out}")
