"""Which runs each notebook needs, which are published, and which of those ship with weights."""

from itertools import chain

from paperlib.config import FAITHFUL, PUBLISHED_SEEDS, ROW5, VERDICT_SEEDS, RunConfig
from paperlib.experiments import (
    Experiment,
    budget,
    controls,
    deep,
    digits,
    dummies,
    graphs,
    of_task,
    paper,
    variables,
)
from paperlib.runs.lab import Lab

# What `paperlib reproduce` trains before it runs a notebook. Any other trains what it needs itself.
NOTEBOOKS: dict[str, list[Experiment]] = {
    "00_overview": [],
    "01_dataset": [],
    "02_pretraining": [paper.PRETRAINING],
    "03_table1": [paper.TABLE],
    "04_figure3": [paper.JUDGED],
    "05_figure4": [paper.JUDGED],
    "06_claims": [paper.TABLE, paper.JUDGED],
    "07_controls": [*controls.LADDER.values(), paper.JUDGED, *paper.PRIORS],
    "08_dummies": [dummies.KINDS],
    "09_length": [dummies.MATCHED],
    "10_variables": [variables.INTERRUPTED],
    "11_budget": [*budget.TASKS.values(), budget.ACT],
    "12_playground": [],
    "13_harder": [deep.MODULAR, deep.MODULAR_PONDER, deep.MODULAR_PAIR],
    "15_digits": [digits.BY_GROUP],
    "16_deep": [deep.PONDER, deep.LOOP],
    "17_graphs": [graphs.BOTH],
}


def _published(experiment: Experiment) -> list[RunConfig]:
    return Lab().on_seeds(experiment.seeds).configs(experiment.cells)


def shipped() -> dict[str, list[RunConfig]]:
    """For each model that `load` offers, the runs of which it is the best on validation data."""
    experiments = {
        "vanilla": Experiment([("vanilla", ROW5)], PUBLISHED_SEEDS),
        "loop": Experiment([("loop", ROW5)], PUBLISHED_SEEDS),
        "ponder": paper.FIRST,
        "ponder-general": Experiment([dummies.GENERAL]),
        "ponder-modular": Experiment([of_task("modular")]),
        "ponder-digits": digits.BY_GROUP,
        "ponder-deep": Experiment([of_task("deep")], (1, 2, 3)),
        "ponder-raw": deep.PONDER,
        "ponder-graphs": Experiment([of_task("graphs")], graphs.SEEDS),
    }
    found = {name: _published(x) for name, x in experiments.items()}
    return found | {"ponder-faithful": paper.PAPERS_PONDERS}


def slow() -> set[RunConfig]:
    """Runs that take hours, and their pretraining. Publishing takes them from `out/faithful`."""
    ponders = paper.TWO_PRIORS + paper.BETA_SEARCH + paper.PAPERS_PONDERS
    ends = chain(paper.slow_runs(FAITHFUL), ponders, *controls.STARTS.values())
    return {stage for end in ends for stage in end.lineage()}


def published() -> list[RunConfig]:
    """Every experiment on its published seeds, and the runs that those start from. To keep the
    repository small, a verdict's own seeds have only their last runs."""
    ends = [*chain(*map(_published, chain(*NOTEBOOKS.values())), *shipped().values())]
    return list(
        dict.fromkeys(chain(*([x] if x.seed in VERDICT_SEEDS else x.lineage() for x in ends)))
    )
