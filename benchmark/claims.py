"""The paper's comparative claims, and the unpublished cells that testing them takes."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from querybench.benchmark.cells import Cell, all_cells, tables

CONTROLS = ("bandits_unit", "simulator_schedule", "simulator_frozen")


@dataclass(frozen=True)
class Claim:
    """`attack` beats `rival`: its cost is below `bound` times the rival's, or its success rate is higher."""

    sentence: str
    attack: str
    rival: str
    measure: Literal["cost", "success"] = "cost"
    bound: float = 1


RIVALS = {"bandits": "Bandits", "meta": "Meta Attack", "nes": "NES", "rgf": "RGF", "prgf": "P-RGF"}
PUBLISHED_CLAIMS = (
    *(Claim(f"It is cheaper than {title} (§4.3, Figure 5)", "simulator", rival) for rival, title in RIVALS.items()),
    *(
        Claim(f"It succeeds more often than {title} (§4.3, Figure 4)", "simulator", rival, "success")
        for rival, title in RIVALS.items()
    ),
    Claim(
        "It is orders of magnitude cheaper than Bandits (abstract), read as ten times",
        "simulator",
        "bandits",
        bound=0.1,
    ),
    Claim("It is cheaper than with a random Simulator (Table 2)", "simulator", "simulator_random_init"),
    Claim("It is cheaper than with a vanilla Simulator (Table 2)", "simulator", "simulator_vanilla"),
)
# The ratios of the first four multiply to that of the whole attack against Bandits.
SOURCES_OF_THE_SAVING = (
    Claim("Unit logits save queries", "bandits_unit", "bandits"),
    Claim("Free steps between queries save more", "simulator_schedule", "bandits_unit"),
    Claim("A frozen Simulator on those steps saves more", "simulator_frozen", "simulator_schedule"),
    Claim("Fine-tuning it saves more", "simulator", "simulator_frozen"),
    Claim("Meta-training saves queries over a random start", "simulator", "simulator_random_init"),
)


@cache
def claim_cells() -> tuple[Cell, ...]:
    """Each compared attack under both ways of counting. Where a table has the cell already, it is that one."""
    compared = {name for claim in PUBLISHED_CLAIMS for name in (claim.attack, claim.rival)}
    published = [cell for cell in all_cells() if cell.table != "table2" and cell.attack in compared]
    published += [cell for cell in tables()["table2"] if cell.attack != "simulator"]
    unpublished = [replace(cell, table="claims", published=None) for cell in published]
    controls = [replace(cell, attack=name) for cell in unpublished if cell.attack == "bandits" for name in CONTROLS]
    return *published, *controls, *(replace(cell, counting="strict") for cell in (*unpublished, *controls))
