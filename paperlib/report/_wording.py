"""Outcomes in, words and tables out. Nothing reads these words back."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import pandas as pd

from paperlib.report._outcome import (
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    NOT_RUN,
    PARTLY,
    TOO_FEW,
    UNJUDGED,
    UNTESTABLE,
    Outcome,
    all_of,
)
from paperlib.report.analysis import listed

# Each claim in our words, and what the paper offers for it.
CLAIMS = {
    "C1": (
        "The three models differ little in accuracy.",
        "Table 1: gaps of 0.31, 0.06, 0.09, 0.09 and 0.00, row by row.",
    ),
    "C2": (
        "5K problems are too few to learn depth 2; 15K are enough.",
        "Table 1: 0.35–0.44 with 5K, 0.91–1.00 with 15K.",
    ),
    "C3": (
        "Once depth 2 is learnt, 5K problems are enough for depth 3.",
        "Table 1: 0.99 for Loop and Ponder on 1K/15K/5K.",
    ),
    "C4": ("Ponder takes more steps as dummies are added.", "Figure 3."),
    "C5": ("At a fixed number of equations, its steps do not follow depth.", "Figure 4."),
    "C6": (
        "Its steps reflect the length of the chain in the context.",
        "Its reading of Figures 3 and 4; no separate test.",
    ),
    "H1": ("It works out every variable, asked for or not.", "A hypothesis, left untested."),
    "H2": ("It can think longer on harder problems.", "Its aim, left for later."),
    "H3": ("It generalises better for choosing its steps.", "The same aim."),
}
# For the front page: each claim in a few words, and the notebook to read.
BRIEFLY = {
    "C1": ("The three models score alike", "03_table1"),
    "C2": ("Depth 2 needs 15K problems; 5K fail", "03_table1"),
    "C3": ("Then 5K are enough for depth 3", "03_table1"),
    "C4": ("More dummies, more steps", "04_figure3"),
    "C5": ("Steps do not follow depth", "05_figure4"),
    "C6": ("Only dummies on the asked chain add steps", "09_length"),
    "H1": ("Ponder works out every variable", "10_variables"),
    "H2": ("It can think longer on harder problems", "16_deep"),
    "H3": ("Choosing its steps helps it generalise", "11_budget"),
}
# And the cases whose names the front page does not introduce.
PLAINLY = {
    "`ponder-raw`": "deep chains",
    "`ponder-deep`": "deep chains",
    "`ponder-modular`": "shorter chains",
    "`ponder-digits`": "multiplication",
    "the authors' regulariser": "the loss in the authors' code",
}
HEADINGS = {"faithful": "With its model (`faithful`)", "laptop": "With our models (`laptop`)"}
WORDS = {HOLDS: "Yes", FAILS: "No", INCONCLUSIVE: "Open", UNTESTABLE: "Untestable"}
WORDS |= {TOO_FEW: "Too few seeds", NOT_RUN: "Not run"}
# A sentence for each of an outcome's facts that a reader needs.
NOTES = {
    "none_learnt": "No Ponder learnt its task.",
    "at_ceiling": "{:.0%} of the halting probability is on the last step.",
    "added": "A dummy adds {0[0]:.2f} steps on the asked chain, and {0[1]:.2f} on another.",
    "controls": "The test recovers only {0[0]:.0%} of the input's own constants, and {0[1]:.0%} of "
    "the variables that were asked for.",
    "follows_donor": "With another problem's states, that problem's answer gains {}.",
    "against_asked": "Its accuracy differs from that of a variable asked for by {}.",
    "baseline": "Best baseline: {}.",
}


def note(found: Outcome) -> str:
    """What else was measured, and how many seeds would settle an open result."""
    notes = [NOTES[name].format(fact) for name, fact in found.facts.items() if name in NOTES]
    if found.needed == math.inf:
        notes.append("It lies so near the margin that 1,000 seeds would not settle it.")
    elif found.needed:
        notes.append(f"Settling it would take about {found.needed} seeds.")
    return " ".join(notes)


def _format(found: Outcome) -> str:
    return "+z.3f" if found.claim in ("C1", "H3") else "+z.2f"


def effect(found: Outcome) -> str:
    """Such as "+0.41 [+0.37, +0.45] steps per added dummy.", and then its `note`."""
    return f"{found.interval:{_format(found)}} {found.unit}. {note(found)}".strip()


def case_rows(cases: Sequence[Outcome]) -> pd.DataFrame:
    """For a CSV."""
    rows = (
        (x.claim, x.case, x.unit, x.facts["trained"], x.facts["left_out"], x.result, note(x))
        + x.interval
        for x in cases
    )
    columns = "claim case unit seeds left_out verdict note mean low high"
    return pd.DataFrame(rows, columns=columns.split())


def case_table(cases: Sequence[Outcome]) -> str:
    """As Markdown."""
    if not cases:
        return "No study of these claims is in this workspace."
    rows = ((x.claim, x.case, x.seeds, x.facts["left_out"], effect(x), x.result) for x in cases)
    columns = ["Claim", "Case", "Seeds counted", "Runs left out", "Effect", "Verdict"]
    table = pd.DataFrame(rows, columns=columns)
    return table.assign(Verdict="**" + table.Verdict + "**").to_markdown(index=False)


def figure_table(found: Sequence[Outcome], heading: str) -> str:
    """C4 or C5 as Markdown, with a row for each preset. `heading` stands over its steps."""
    rows = {
        x.case: (listed(x.facts["steps"].map("{:.2f}".format)), effect(x), f"**{WORDS[x.result]}**")
        for x in found
    }
    columns = [heading, "Slope", "Does it hold?"]
    return pd.DataFrame(rows, columns).T.rename_axis("Ponder").to_markdown()


def _pair(gap: Outcome) -> str:
    return " − ".join(map(str.title, gap.facts["pair"]))


def gap_rows(c1: Outcome) -> pd.DataFrame:
    """For each row of Table 1 and pair of models: their gap in accuracy, and its verdict."""
    rows = ((gap.facts["setting"], _pair(gap), *gap.interval, gap.result) for gap in c1.parts)
    return pd.DataFrame(rows, columns=["setting", "pair", "mean", "low", "high", "verdict"])


def _gaps(c1: Outcome) -> str:
    rows = gap_rows(c1).groupby("setting", sort=False).verdict.agg(all_of)
    others = rows[rows != HOLDS]
    parts = [f"Holds on {len(rows) - len(others)} of {len(rows)} rows"]
    parts += [f"{v} on {listed(row.index)}" for v, row in others.groupby(others, sort=False)]
    if min(gap.seeds for gap in c1.parts) < 2:
        parts = ["One seed gives no interval"]
    text = f"{'; '.join(parts)}. Widest gap: {_pair(c1)}, {c1.interval:+z.3f}. {note(c1)}".strip()
    if c1.result == FAILS != (milder := c1.facts["corrected"]):
        text += f" Corrected for its {len(c1.parts)} comparisons, the verdict would be {milder}."
    return text


def evidence(whole: Outcome) -> str:
    """What a whole claim's result rests on."""

    def tally(name: str) -> str:
        runs = whole.facts[name].stack().dropna()
        return f"{(runs >= whole.margin).sum()} of {len(runs)} runs (lowest {runs.min():.3f})"

    if whole.result in UNJUDGED:
        missing = "Some of the seeds" if whole.result == TOO_FEW else "The runs"
        return f"{missing} that it needs are not in this workspace."
    if whole.claim == "C1":
        return _gaps(whole)
    if whole.claim == "C2":
        each = "".join(f" {part.case}: {part.result}." for part in whole.parts)
        both = f"in {tally('few')} with 5K, and in {tally('many')} with 15K"
        return f"Depth 2 reaches {whole.margin} {both}.{each}"
    if whole.claim == "C3":
        unmet = f" Depth 2 does in {tally('premise')}." if "premise" in whole.facts else ""
        return f"On 1K/15K/5K, depth 3 reaches {whole.margin} in {tally('deep')}.{unmet}"
    return "; ".join(f"{x.case}: {x.result}, {x.interval:{_format(x)}}" for x in whole.parts) + "."


def claim_rows(claims: Sequence[Outcome]) -> pd.DataFrame:
    """For a CSV."""
    rows = ((x.claim, x.result, *CLAIMS[x.claim], evidence(x)) for x in claims)
    return pd.DataFrame(rows, columns=["claim", "verdict", "statement", "paper", "ours"])


def claim_table(claims: Sequence[Outcome]) -> str:
    """As Markdown."""
    rows = claim_rows(claims)
    rows["claim"] += ". " + rows.pop("statement")
    rows["verdict"] = "**" + rows.verdict + "**"
    return rows.rename(columns=str.capitalize).to_markdown(index=False)


def _cases(whole: Outcome, result: str) -> str:
    parts = [part for part in whole.parts if part.result == result]
    names = listed(dict.fromkeys(PLAINLY.get(part.case, part.case) for part in parts))
    if all(part.facts.get("with_many") is False for part in parts):
        return f"{names}, which mostly fail{'s' * (len(parts) == 1)} with 15K too"
    return names


def _depth_3(c3: Outcome) -> str:
    """Where it is open, a mean would hide that the models differ."""
    if c3.result != INCONCLUSIVE:
        return f"accuracy {c3.estimate:.2f}"
    each = c3.facts["deep"].mean()
    ready = each[c3.facts["premise"].mean() >= c3.margin] if "premise" in c3.facts else each
    if ready.empty:
        return "no model learnt depth 2"
    scores = listed(f"{accuracy:.2f} for {model.title()}" for model, accuracy in ready.items())
    return f"accuracy {scores}{'; no other model learnt depth 2' * (len(ready) < len(each))}"


def _caution(whole: Outcome) -> str | None:
    """Where a result and one number would mislead."""
    facts, results = whole.facts, {part.result for part in whole.parts}
    if "added" in facts:
        added = "they add {:.2f} each, and others add {:.2f}"
        return f"**{WORDS[whole.result]}**: {added.format(*facts['added'])}"
    if whole.result == UNTESTABLE:
        return "**Could not be tested**"
    if whole.result == PARTLY and UNTESTABLE in results:
        return "**Could not be tested**, except on a model given parsed equations, where it holds"
    if whole.claim == "H3" and whole.result == INCONCLUSIVE and FAILS in results:
        return f"**No, for {_cases(whole, FAILS)}**; open for {_cases(whole, INCONCLUSIVE)}"
    return None


def brief(whole: Outcome) -> str:
    """Yes, no or the cases in which a claim holds, and one number."""
    if whole.result in UNJUDGED:
        return WORDS[whole.result]
    if cautious := _caution(whole):
        return cautious
    number = f"{whole.estimate:{_format(whole)}} {whole.unit}"
    if whole.claim == "C1" and whole.result == FAILS:
        better, worse = map(str.title, whole.facts["pair"][:: 1 if whole.estimate > 0 else -1])
        number = f"{better} leads {worse} by {abs(whole.estimate):.2f}"
    elif whole.claim == "C1":
        number = f"gaps up to {abs(whole.estimate):.3f} in accuracy"
    elif whole.claim == "C2":
        shown = [part for part in whole.parts if part.result == HOLDS] or [whole]
        many, few = (pd.concat(x.facts[n] for x in shown).stack().mean() for n in ("many", "few"))
        number = f"accuracy {many:.2f} with 15K and {few:.2f} with 5K"
    elif whole.claim == "C3":
        number = _depth_3(whole)
    if whole.result != PARTLY:
        few_runs = {1: ", in one run", 2: ", in two runs"}.get(whole.seeds, "")
        return f"**{WORDS[whole.result]}**: {number}{few_runs}"
    results = {part.result for part in whole.parts} - {HOLDS}
    others = "".join(f"; {WORDS[x].lower()} for {_cases(whole, x)}" for x in WORDS if x in results)
    if whole.claim == "H2":  # its cases have different units
        return f"**Yes, for {_cases(whole, HOLDS)}**{others}"
    return f"**Yes, for {_cases(whole, HOLDS)}**: {number}{others}"


def brief_table(presets: Mapping[str, Sequence[Outcome]], link: str = "{}") -> pd.DataFrame:
    """A column for each preset. Each claim links to its notebook, whose file `link` formats."""
    table = pd.DataFrame(
        {
            HEADINGS.get(name, f"Under `{name}`"): {whole.claim: brief(whole) for whole in claims}
            for name, claims in presets.items()
        }
    )
    links = [f"[{x}]({link.format(BRIEFLY[x][1])}.ipynb). {BRIEFLY[x][0]}" for x in table.index]
    return table.set_axis(links).rename_axis("The paper says").reset_index()
