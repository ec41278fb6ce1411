"""The commands and their options, as Typer reads them.

``cli.main`` runs ``app``, and each command passes its options to ``jobs.run``. That module is
imported only when a command runs, so help is instant. The commands' docstrings are their help.
"""

import inspect
from collections.abc import Callable, Sequence
from importlib.resources import as_file, files
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import typer

from bayesstack.version import __version__

type Declaration = Callable[..., None]
"""A function with no body, whose parameters are options."""

app = typer.Typer(
    help="Survival curves and debiased variable importance. Start with: bayesstack demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _option(text: str, metavar: str | None = None) -> Any:
    """Declare an option that takes a value. Typer names it after its parameter."""
    return typer.Option(help=text, metavar=metavar)


def _flag(name: str, text: str) -> Any:
    """Declare an option that takes no value."""
    return typer.Option(name, help=text)


_LEARNERS = (
    "super, mean, linear, glm, additive, interactions, ridge, trees, mlp, bayesian, forest or "
    "boosting"
)

# Each alias below gives an option's type and help, so that the commands can share them.
Text = str | None
Names = list[str] | None
File = Annotated[
    Path, typer.Argument(help="CSV or other text, a workbook, Parquet, Stata, SPSS or SAS.")
]
Time = Annotated[Text, _option("The follow-up time or, with --origin, its last date.", "COLUMN")]
Origin = Annotated[Text, _option("The date from which the times are counted.", "COLUMN")]
Event = Annotated[Text, _option("The status: 0/1, false/true, or values with roles.", "COLUMN")]
EventValue = Annotated[Names, _option("The value(s) that mean an event.", "VALUES")]
Competing = Annotated[Names, _option("Those that mean a competing cause.", "VALUES")]
Censored = Annotated[Names, _option("Those that mean censoring.", "VALUES")]
Entry = Annotated[
    Text, _option("The time of entry, or the start of a (start, stop] row.", "COLUMN")
]
Start = Annotated[float | None, _option("For subjects who are event-free at this time.", "TIME")]
Id = Annotated[Text, _option("An identifier. Rows that share one are a cluster.", "COLUMN")]
Cluster = Annotated[Text, _option("Rows that are not independent, such as a hospital's.", "COLUMN")]
NoCopies = Annotated[
    bool | None, _flag("--distinct-rows", "Identical rows are different subjects, and no copies.")
]
VisitTime = Annotated[Text, _option("With a row for each visit: its time.", "COLUMN")]
Landmarks = Annotated[
    Names, _option("Follow up from these times, with the latest values.", "TIMES")
]
Weights = Annotated[Text, _option("Sample weights.", "COLUMN")]
Drop = Annotated[Names, _option("Columns that are not features, such as identifiers.", "COLUMNS")]
Categorical = Annotated[Names, _option("Columns of numbers that are factors.", "COLUMNS")]
Missing = Annotated[Names, _option("More words or codes for a missing value.", "[COLUMN=]WORDS")]
NotMissing = Annotated[Names, _option("Those that are real values.", "[COLUMN=]WORDS")]
DropRows = Annotated[
    bool | None, _flag("--drop-missing-outcome", "Leave out, and count, rows with no outcome.")
]
DateOrder = Annotated[Text, _option("dmy, mdy or ymd, where dates are ambiguous.", "ORDER")]
Times = Annotated[Names, _option("Times with commas between, such as 1000,2000.", "NUMBERS")]
Tail = Annotated[Text, _option("flat, to assume no more events past the last follow-up.", "KIND")]
Stacking = Annotated[str, _option("global or local.", "KIND")]
Learner = Annotated[Names, _option(f"For the curves: {_LEARNERS}. Several are combined.", "NAMES")]
BinSize = Annotated[float, _option("The distance between the quantiles of the time grid.")]
Model = Annotated[
    Path | None, _option("A Python file that defines a NumPyro `model`. It is run.", "FILE")
]
Method = Annotated[str, _option("For a Bayesian learner: auto, nuts, laplace or svi.", "NAME")]
Alpha = Annotated[float, _option("One minus the level of the intervals.")]
Seed = Annotated[int, _option("The random seed.")]
Out = Annotated[Path, _option("The folder to write to.", "FOLDER")]
Overwrite = Annotated[bool, _flag("--overwrite", "Replace another run in that folder.")]
Encoding = Annotated[Text, _option("If not UTF-8, UTF-16 or Windows-1252.", "NAME")]
Delimiter = Annotated[Text, _option("One character, 'tab' or 'space'.", "MARK")]
Decimal = Annotated[Text, _option("The decimal mark, where numbers are ambiguous.", "MARK")]
Sheet = Annotated[Text, _option("The sheet of a workbook.", "NAME")]
Float32 = Annotated[bool, _flag("--float32", "Compute in single precision.")]
Distributed = Annotated[bool, _flag("--distributed", "Join a Slurm, MPI or TPU job.")]
Coordinator = Annotated[Text, _option("Join a job whose first process is here.", "HOST:PORT")]
Processes = Annotated[int | None, _option("With --coordinator: the number of processes.")]
ProcessId = Annotated[int | None, _option("With --coordinator: this one's number, from 0.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _cohort(
    file: File,
    time: Time = None,
    origin: Origin = None,
    event: Event = None,
    event_value: EventValue = None,
    competing: Competing = None,
    censored: Censored = None,
    entry: Entry = None,
    start: Start = None,
    id: Id = None,
    cluster: Cluster = None,
    distinct_rows: NoCopies = None,
    visit_time: VisitTime = None,
    landmark: Landmarks = None,
    weights: Weights = None,
    drop: Drop = None,
    categorical: Categorical = None,
    missing: Missing = None,
    not_missing: NotMissing = None,
    drop_missing_outcome: DropRows = None,
) -> None:
    """Declare the file of a cohort, and the options that give its columns their roles."""


def _files_and_precision(
    overwrite: Overwrite = False,
    date_order: DateOrder = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    float32: Float32 = False,
) -> None:
    """Declare the options that every command has."""


def _processes(
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Declare the options that join a job of several processes."""


def _command(
    before: Sequence[Declaration] = (), after: Sequence[Declaration] = ()
) -> Callable[[Declaration], Callable[..., None]]:
    """Make a function that only declares options into a command, which ``jobs`` carries out.

    The help lists the options of ``before``, then the function's own, then those of ``after``.
    """

    def register(own: Declaration) -> Callable[..., None]:
        parts = [inspect.signature(part) for part in (*before, own, *after)]
        signature = inspect.Signature([p for part in parts for p in part.parameters.values()])

        def run(**given: Any) -> None:
            from bayesstack.limits import check_address_space

            check_address_space()  # This must come before JAX is imported, which ``jobs`` does.
            from bayesstack.cli import jobs

            bound = signature.bind(**given)
            bound.apply_defaults()
            options = SimpleNamespace(**bound.arguments)
            options.times = ",".join(options.times) if options.times else None
            jobs.run(own.__name__, options)

        run.__signature__ = signature  # type: ignore[attr-defined]
        run.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
        return app.command(own.__name__, help=inspect.getdoc(own))(run)

    return register


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@_command(before=[_cohort], after=[_files_and_precision, _processes])
def vim(
    outcome: Annotated[
        Text, _option("An uncensored outcome, in place of --time.", "COLUMN")
    ] = None,
    times: Times = None,
    measure: Annotated[
        Names,
        _option(
            "auc (the default), brier, r_squared, accuracy, survival_time_mse, c_index. "
            "Uncensored: r_squared (the default if continuous), mse, anova, auc, accuracy, "
            "deviance.",
            "NAMES",
        ),
    ] = None,
    groups: Annotated[
        Names, _option("Columns to assess singly. By default all.", "COLUMNS")
    ] = None,
    group: Annotated[
        Names, _option("Columns to assess together. Repeat it.", "LABEL=COLUMNS")
    ] = None,
    baseline: Annotated[Names, _option("Add each group to these; '' for none.", "COLUMNS")] = None,
    adjust: Annotated[Names, _option("Used only to allow for censoring.", "COLUMNS")] = None,
    shapley: Annotated[
        bool | None, _flag("--shapley", "Share the credit among the groups.")
    ] = None,
    time_unit: Annotated[
        Text, _option("For the figure and the report, such as days.", "WORD")
    ] = None,
    inference: Annotated[str, _option("guarded, split or paired.", "MODE")] = "guarded",
    folds: Annotated[int, _option("Cross-fitting folds.")] = 5,
    repeats: Annotated[int, _option("Fold assignments to average over.")] = 1,
    alpha: Alpha = 0.05,
    correction: Annotated[
        Text, _option("For p_adjusted: fwer (the default) or fdr.", "KIND")
    ] = None,
    clip: Annotated[bool, _flag("--clip", "Show negative estimates as zero.")] = False,
    bootstrap: Annotated[int | None, _option("Resamples, for percentile intervals.")] = None,
    sampled: Annotated[Text, _option("Who is in a two-phase subsample.", "COLUMN")] = None,
    probability: Annotated[Text, _option("Their chance of being in it.", "COLUMN")] = None,
    training_rows: Annotated[int | None, _option("The most rows to fit models to.")] = None,
    stacking: Stacking = "global",
    learner: Learner = None,
    oracle: Annotated[Names, _option("For the predictions: as --learner.", "NAMES")] = None,
    bin_size: BinSize = 0.05,
    model: Model = None,
    method: Method = "auto",
    seed: Seed = 0,
    out: Out = Path("results"),
) -> None:
    """Which features predict the outcome, and how sure that is.

    Writes importance.csv, importance.png, report.html, result.nc and run.json. After a crash, the
    same command goes on from the last finished stage.

    \b
    Examples:
      bayesstack vim cohort.csv --time rfstime --event status --times 1000,2000 \\
          --drop pid --categorical grade --out results/
      bayesstack vim cohort.csv --time rfstime --event status --drop pid \\
          --group tumour=size,nodes --baseline age,meno --measure auc,brier
      bayesstack vim cohort.csv --outcome size --drop pid,rfstime,status
    """


@_command(before=[_cohort], after=[_files_and_precision, _processes])
def curves(
    predict: Annotated[
        Path | None, _option("New subjects. By default, those of FILE.", "FILE")
    ] = None,
    times: Times = None,
    tail: Tail = None,
    stacking: Stacking = "global",
    direction: Annotated[
        str, _option("retrospective, under right truncation.", "NAME")
    ] = "prospective",
    time_basis: Annotated[str, _option("continuous or dummy.", "NAME")] = "continuous",
    learner: Learner = None,
    bin_size: BinSize = 0.05,
    model: Model = None,
    method: Method = "auto",
    alpha: Alpha = 0.05,
    seed: Seed = 0,
    out: Out = Path("results"),
) -> None:
    """A survival curve for each subject, by stacking.

    Writes curves.csv (subjects x times), curves.png, model.nc and run.json. A Bayesian learner
    adds curves_low.csv and curves_high.csv. Competing causes add incidence.csv and incidence.png.

    \b
    Examples:
      bayesstack curves cohort.csv --time rfstime --event status --id pid \\
          --predict new.csv --times 365,730,1825 --out curves/
      bayesstack curves cohort.csv --time rfstime --event status --drop pid \\
          --stacking local --model models/horseshoe.py --method nuts
    """


@_command(after=[_files_and_precision])
def predict(
    saved: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model.nc, from `curves` or from bs.save.")
    ],
    file: File,
    id: Annotated[Text, _option("An identifier, copied to the output.", "COLUMN")] = None,
    times: Times = None,
    tail: Tail = None,
    start: Start = None,
    model: Model = None,
    alpha: Alpha = 0.05,
    out: Out = Path("predictions"),
    missing: Missing = None,
    not_missing: NotMissing = None,
) -> None:
    """Curves for new subjects, from a saved model.

    FILE needs the model's features, and its other columns are ignored. Writes the tables and plots
    that `curves` does.

    \b
    Example:
      bayesstack predict curves/model.nc new.csv --id pid --times 365,730,1825
    """


@app.command()
def demo(out: Out = Path("bayesstack-demo"), overwrite: Overwrite = False) -> None:
    """Importance in the bundled gbsg breast cancer cohort, at 1,000 and 2,000 days."""
    with as_file(files("bayesstack") / "datasets" / "gbsg.csv") as path:
        vim(
            file=path,
            time="rfstime",
            event="status",
            drop=["pid"],
            categorical=["grade"],
            times=["1000,2000"],
            time_unit="days",
            out=out,
            overwrite=overwrite,
        )
