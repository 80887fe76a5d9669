"""The summary page, which says of each table whether it holds, and which of its cells were run."""

from collections import Counter
from collections.abc import Iterator

from querybench.benchmark.papers.catalogue import tables
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.results import Result
from querybench.benchmark.papers.titles import TITLES
from querybench.benchmark.records.format import Grade
from querybench.benchmark.reports.document import Document, Table, Text, bold, link
from querybench.benchmark.reports.metrics import verdict_text
from querybench.benchmark.reports.tables.results import ResultSet, model_title
from querybench.benchmark.reports.wording import NOTHING, STAND_IN_MARK, listing

VERDICTS = ("agrees", "differs", "cannot tell")
COLUMNS = ("cells", *VERDICTS, "not comparable", "invalid", "not run")
OBSTACLES = {
    "stand-in": "on stand-ins for the paper's models or images",
    "stand-in Simulator": "with a stand-in for the Simulator",
    "cut budget": "with a cut budget",
    "raised budget": "with a raised budget",
    "settings unpublished": "with settings that the paper does not give",
    "too few images": "on too few images",
}
LEGEND = (
    "Averages and medians of queries are over the successes. Queries follow the paper's rule, under which some success "
    "checks are free. Calls count every image that the target saw. Distances are mean ℓ₂ norms over all attempts.",
    f"{STAND_IN_MARK} marks stand-in models or images. Their figures say nothing about the published ones.",
    "A cell gets a verdict only at the paper's budget, with at least 100 images and no stand-in. A verdict is "
    "indicative unless the weights and images are the authors' own, as other weights can rightly give other figures.",
)


def summary_page(results: dict[str, list[ResultSet]]) -> Document:
    """`results` are by table."""
    page = Document("Summary")
    page.add(_counts(results))
    for table, sets in results.items():
        section = page.section(link(TITLES[table], f"{table}.md"))
        section.add(answer(table, sets))
        if _first_results(sets):
            section.add(_every_cell(table, sets), folded=True)
    page.add_legend(*LEGEND)
    return page


def _first_results(sets: list[ResultSet]) -> dict[tuple[str, ...], Result]:
    """For each of the paper's cells, by its words, the first result on its page that has a verdict, or the first."""
    results = [result for each in sets for result in each.results.values() if result.cell.published]
    results.sort(key=lambda each: not each.is_judged)
    return {each.cell.words: each for each in reversed(results)}


def _word(result: Result) -> str:
    return "invalid" if result.rejected else result.verdict.word if result.is_judged else "not comparable"


def _which(results: list[Result], cells: list[Cell]) -> str:
    """Names the rows, columns and datasets of some cells, where those are not all that the table has."""
    parts = []
    chosen = [result.cell for result in results]
    for form, title in (
        ("{}", lambda cell: cell.readings[0].attack_title),
        ("under {}", lambda cell: cell.column),
        ("on {}", lambda cell: TITLES[cell.dataset]),
    ):
        if (found := set(map(title, chosen))) < set(map(title, cells)):
            parts.append(form.format(listing(each for each in map(title, cells) if each in found)))
    return f" ({' '.join(parts)})" if parts else ""


def answer(table: str, sets: list[ResultSet]) -> Text:
    """Whether the table holds, and on what that rests."""
    cells = tables()[table]
    results = list(_first_results(sets).values())
    if not results:
        return bold("None of the paper's cells in this table has been run.")
    judged = [each for each in results if each.is_judged]
    others = [each for each in results if not each.is_judged]
    headline, *rest = _on_comparable(judged, cells) if judged else ["These runs do not show whether the table holds."]
    if others:
        count = f"Another {len(others)}" if judged else f"{len(others)} of its {len(cells)} cells"
        which = f"All {len(cells)} cells" if len(others) == len(cells) else count + _which(others, cells)
        rest.append(f"{which} ran {_obstacles(others)}. That neither confirms nor refutes the published figures.")
        if all(each.record.experiment.ingredients["target"].grade is Grade.ORIGINAL for each in others):
            rest.append("Their targets are the authors' own.")
    if len(results) < len(cells):
        rest.append(f"Not run: {len(cells) - len(results)}.")
    return bold(headline), " ", " ".join(rest)


def _on_comparable(judged: list[Result], cells: list[Cell]) -> Iterator[str]:
    words = Counter(map(_word, judged))
    phrases = {
        "agrees": "{} agreeing",
        "differs": "{} differing",
        "cannot tell": "{} undecided",
        "invalid": "{} invalid",
    }
    found = listing(phrase.format(words[word]) for word, phrase in phrases.items() if words[word])
    found = "and all of those agree" if words["agrees"] == len(judged) else f"with {found}"
    yield f"{len(judged)} of the {len(cells)} cells{_which(judged, cells)} can be compared with the paper, {found}."
    if any(each.verdict.indicative for each in judged):
        yield "They ran on the paper's networks, but on other weights or images, which may explain a difference."
    else:
        yield "They ran on the authors' own weights and images."
    if all("pretrained" in each.cell.words for each in judged):
        yield "They are the paper's baseline, and do not test DaST itself."
    if words["agrees"]:
        yield f"To agree, a success rate must lie within {cells[0].paper.rate_margin:g} points of the published one."
    if words["cannot tell"]:
        yield "For an undecided cell the sample is too small: we cannot tell."


def _obstacles(results: list[Result]) -> str:
    counts = Counter(reason for result in results for reason in result.verdict.reasons)
    return listing(
        text if counts[reason] == len(results) else f"partly {text}"
        for reason, text in OBSTACLES.items()
        if counts[reason]
    )


def _counts(results: dict[str, list[ResultSet]]) -> Table:
    counts = {}
    for table, cells in tables().items():
        words = [_word(result) for result in _first_results(results[table]).values()]
        name = TITLES[table].partition(":")[0]
        counts[name] = Counter(words) + Counter({"cells": len(cells), "not run": len(cells) - len(words)})
    judged = [name for name, count in counts.items() if any(count[word] for word in VERDICTS)]
    where = f", all in {listing(judged)}," if judged else ""
    total = sum(counts.values(), Counter[str]())
    rows = [
        {"Table": name} | {column.capitalize(): str(count[column]) for column in COLUMNS}
        for name, count in (counts | {"All": total}).items()
    ]
    note = (
        f"The Simulator Attack paper (Tables 2 to 7) and DaST have {total['cells']} cells, and "
        f"{total['cells'] - total['not run']} have been run. Of those, {sum(total[word] for word in VERDICTS)}{where} "
        f"can be compared with the published figures, and {total['agrees']} agree with them. The others neither "
        "confirm nor refute those. The sentences below say which cells these are."
    )
    return Table.of(rows, note=note)


def _every_cell(table: str, sets: list[ResultSet]) -> Table:
    results = _first_results(sets)
    rows = []
    for cell in tables()[table]:
        if result := results.get(cell.words):
            rows.append((cell.name, model_title(result), verdict_text(result)))
        else:
            rows.append((cell.name, NOTHING, "not run"))
    return Table(("Cell", "Run on", "Verdict"), rows, "Every cell")
