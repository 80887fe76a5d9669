"""The six tables of the Simulator Attack paper."""

from functools import cache
from typing import cast

from querybench.benchmark.papers.cell import Cell, Published, published_rows
from querybench.methods.vocabulary import Goal, Norm


@cache
def simulator_cells() -> tuple[Cell, ...]:
    """In the order of the paper."""
    return tuple(
        Cell(
            table=row["table"],
            dataset=row["dataset"],
            norm=cast(Norm, row["norm"]),
            goal=cast(Goal, row["goal"]),
            attack=row["attack"],
            target=row["target"],
            published=Published(
                float(row["success_rate"]),
                int(row["avg_queries"]),
                int(row["median_queries"]),
                int(row["max_queries"]) if row["max_queries"] else None,
            ),
        )
        for row in published_rows("simulator_attack.csv")
    )
