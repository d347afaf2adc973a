"""Which stored runs of a user's class a sweep may reuse, and under which label it trains others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain, count
from pathlib import Path

from paperlib._plumbing.files import BadFile
from paperlib.config import RunConfig
from paperlib.tasks._own import OWN
from paperlib.workspace import _behaviour, store
from paperlib.workspace._classes import Outline, copied
from paperlib.workspace.store import Run


def of_class(run: RunConfig, cls: str, **changes: str) -> RunConfig:
    """`run` with every stage's model of the class that has the label `cls`."""
    parent = run.parent and of_class(run.parent, cls, **changes)
    return replace(run, model=replace(run.model, cls=cls, **changes), parent=parent)  # type: ignore[arg-type]


def labels_like(label: str) -> Iterator[str]:
    """For classes whose code reads alike, but which may behave otherwise."""
    first = label.partition(".")[0]
    return (f"{first}.{n}" if n > 1 else first for n in count(1))


def settled(configs: Sequence[RunConfig], results: Path) -> list[RunConfig]:
    """Each config under the label with the most runs that its class still gives, or a free one.

    A run of what the class was before keeps its label, and is found again if the edit is undone.
    """
    owners = {config.model.cls: OWN[config.model.cls] for config in configs if config.model.cls}
    stored = {label: _stored_labels(cls.__name__, results) for label, cls in owners.items()}
    is_current = cache(partial(_is_current, results))

    def stages(config: RunConfig, label: str) -> list[RunConfig]:
        return [stage for stage in of_class(config, label).lineage() if store.find(stage, results)]

    def settle(config: RunConfig) -> RunConfig:
        cls = owners[label := config.model.cls]
        found = {other: stages(config, other) for other in [label, *stored[label]]}
        fullest = sorted(filter(found.get, found), key=lambda x: -len(found[x][-1].lineage()))
        current = (x for x in fullest if all(is_current(stage, label) for stage in found[x]))
        free = (other for other in labels_like(label) if not stages(config, other))
        chosen = next(x for x in chain(current, free) if owners.setdefault(x, cls) is cls)
        OWN[chosen] = cls
        return of_class(config, chosen)

    return [settle(config) if config.model.cls else config for config in configs]


def _is_current(results: Path, stage: RunConfig, label: str) -> bool:
    """Whether the class with `label` has the code and the behaviour of that stored run."""
    run, cls = Run.open(results / store.name(stage), stage), OWN[label]
    reads_alike = stage.model.cls.partition(".")[0] == label.partition(".")[0]
    if not (reads_alike or run.record.get("check", {}).get("code") == Outline(cls).digest):
        return False
    return not changed(run, cls)


def _stored_labels(name: str, results: Path) -> list[str]:
    labels = set()
    for folder in results.glob(f"{name}-*"):
        with suppress(BadFile):  # it is reported if it is the run that is asked for
            labels.add(Run.open(folder).config.model.cls)
    return sorted(labels)


def changed(run: Run, cls: type) -> str | None:
    """What `cls` now gives otherwise than it did in `run`, such as "loss", or None."""
    run.verify()
    check = run.record.get("check")
    if what := check and _behaviour.changed_start(check, run.config, cls):
        return what
    try:
        return _behaviour.changed_model(run, copied(cls)) if run.has_weights else None
    except BadFile:
        raise
    except ValueError:  # the weights do not fit
        return "shape"
