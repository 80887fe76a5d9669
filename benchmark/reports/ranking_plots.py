"""The curves of one arena, and pictures of its adversarial images."""

import numpy as np
from matplotlib.figure import Figure

from querybench.benchmark.reports.plots import as_png, success_by_budget
from querybench.benchmark.reports.ranking import Ranking, spent
from querybench.models.pictures import decode

LINE_STYLES = ("-", "--", ":", "-.")
PICTURED_ATTACKS = 8


def plot_curves(ranking: Ranking) -> bytes:
    figure = Figure(figsize=(10, 5.2), layout="constrained")
    axes, budget = figure.subplots(), ranking.arena.experiment.protocol.budget
    for rank, (title, record) in enumerate(ranking.entries.items()):
        corners = success_by_budget(spent(record), len(record.outcomes), budget)
        style = LINE_STYLES[rank // 10 % len(LINE_STYLES)]
        axes.step(*corners, where="post", color=f"C{rank}", linestyle=style, label=f"{rank + 1}. {title}")
    axes.set(xscale="log", ylim=(-2, 102), xlabel=f"Budget, in {ranking.unit}", ylabel="Success %")
    axes.grid(alpha=0.25)
    for text in axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False).get_texts():
        text.set_parse_math(False)
    return as_png(figure, f"{ranking.heading}\n{ranking.description}")


def plot_examples(ranking: Ranking) -> bytes:
    shown = {title: [each for each in record.outcomes if each.picture] for title, record in ranking.entries.items()}
    shown = dict([(title, outcomes) for title, outcomes in shown.items() if outcomes][:PICTURED_ATTACKS])
    columns = max(map(len, shown.values()))
    figure = Figure(figsize=(max(9, 3.6 * columns), 1 + 1.6 * len(shown)), layout="constrained")
    grid = figure.subplots(len(shown), columns, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for row, (title, outcomes) in zip(grid, shown.items(), strict=True):
        for axes, outcome in zip(row, outcomes, strict=False):
            clean, changed = np.hsplit(decode(str(outcome.picture)) / 255, 2)
            difference = 0.5 + (changed - clean) / (2 * max(np.abs(changed - clean).max(), 1 / 255))
            axes.imshow(np.hstack([clean, changed, difference]), interpolation="nearest")
            verdict = f"fooled after {outcome.calls:,} calls" if outcome.success else "not fooled"
            axes.set_title(f"{title}, image {outcome.image}: {verdict}", fontsize=9, parse_math=False)
    figure.supxlabel("The clean image, the attack's, and their difference at full contrast.", fontsize=10)
    return as_png(figure, ranking.heading)
