import csv
import json
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from querybench.benchmark import api, cli
from querybench.methods import registry
from querybench.methods.attacks.square import Square
from querybench.models.errors import QuerybenchError
from tests.user import IMAGES, LABELS, Net, write_images

EXAMPLE = Path(__file__).parents[2] / "examples/simba.py"


@pytest.fixture
def command(capsys):
    Path("models.py").write_text("from tests.user import Net\nprint('hello')\ndef build(): return Net()")
    np.savez("set.npz", images=IMAGES, labels=LABELS)

    def run(*options):
        own = ["--model=models.py:build", "--data=set.npz", "--images=6", "--max-queries=150", "--device=cpu"]
        return cli.main(["attack", *own, *options]), *capsys.readouterr()

    return run


def test_json_is_all_that_is_printed_and_the_gate_decides_the_status(command):
    status, printed, errors = command("--attack=Square, nes", "--max-queries=40", "--json", "--fail-above=10%")
    square, nes = json.loads(printed)
    assert (status, "nes never got past its first step" in errors) == (3, True)
    assert list(square) == [
        *("attack", "images", "success_rate", "avg_queries", "median_queries", "avg_calls", "median_calls"),
        *("total_calls", "clean_accuracy", "robust_accuracy", "black_box_accuracy", "white_box_accuracy"),
    ]
    assert (nes["success_rate"], nes["avg_queries"], nes["median_calls"]) == (0, None, None)
    for gate, status in ((square["success_rate"], 0), (square["success_rate"] - 1, 3)):
        assert command("--max-queries=40", "--black-box-only", f"--fail-above={gate}")[0] == status


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--eps=8"], "Did you mean 8/255?"),
        (["--eps=1"], "Did you mean 1/255?"),
        (["--eps=8/255", "--norm=l2"], "size of an ℓ∞ radius"),
        (["--eps=0,03"], "as in 0.03 or 8/255"),
        (["--eps=nan"], "must be positive"),
        (["--attack=sqare"], "Did you mean 'square'"),
        (["--attack=gfcs"], "no untargeted linf form"),
        (["--attack=square,prgf"], "--surrogate MODEL"),
        (["--attack=simulator"], "--train --surrogate MODEL"),
        (["--attack=models.py:build"], "is no attack"),
        (["--attack=prgf", "--surrogate=wrn10_cifar10.bundled"], "outputs of the shape (10,)"),
        (["--attack=simulator", "--network=simulater=x"], "Their roles: simulator"),
        (["--attack=rays", "--eps=none", "--fail-above=5"], "a gate needs one"),
        (["--size=big"], "is no size"),
        (["--fail-above=200"], "from 0 to 100"),
        (["--out=set.npz"], "Check that the path"),
    ],
)
def test_a_mistake_gives_one_line_and_no_record(command, options, message):
    status, printed, errors = command(*options)
    (line,) = set(errors.splitlines()) - {"hello"}
    assert (status, printed, message in line) == (1, "", True), line
    assert not list(Path().rglob("*.json"))


@pytest.mark.parametrize(
    ("name", "norm", "eps", "targeted"),
    [("square", "linf", 0.03, False), ("square", "l2", 0.5, True), ("bandits", "l2", 0.5, False)],
)
def test_every_png_fools_the_model_from_inside_the_ball_and_the_rest_are_arrays(attack, name, norm, eps, targeted):
    result = attack(None, None, name, norm, eps, images=36, targeted=targeted)
    folder = Path("reports/adversarial") / result.record.experiment.key
    successes = [outcome for outcome in result.record.outcomes if outcome.success]
    assert {path.name for path in folder.iterdir()} == {"images.csv", *(outcome.saved for outcome in successes)}
    assert any(outcome.saved.endswith(".png") for outcome in successes)
    assert name == "square" or any(outcome.saved.endswith(".npy") for outcome in successes)
    for outcome in successes:
        path = folder / outcome.saved
        pixels = np.load(path) if path.suffix == ".npy" else np.array(Image.open(path)).transpose(2, 0, 1) / 255
        change = pixels - IMAGES[int(outcome.file)].numpy() / 255
        assert np.linalg.norm(change.ravel(), np.inf if norm == "linf" else 2) <= eps * (1 + 2e-5)
        predicted = Net()(torch.tensor(pixels)[None]).argmax()
        assert predicted == outcome.wanted if targeted else predicted != outcome.label


@pytest.mark.parametrize("threat", [{"norm": "linf"}, {"norm": "l2", "eps": 1, "targeted": True}])
def test_every_attack_is_reachable_and_the_totals_are_what_the_model_saw(attack, threat):
    model = Net()
    result = attack(
        model, None, "all", **threat, images=3, max_queries=30, surrogate=[Net(seed=2), Net(seed=3)], train=2
    )
    kind = threat["norm"], "targeted" if "targeted" in threat else "untargeted"
    able = {
        n for n, each in registry.all_attacks().items() if kind[0] in each.traits.norms and kind[1] in each.traits.goals
    }
    assert {summary.attack for summary in result.summaries} == able
    assert sum(summary.total_calls for summary in result.summaries) == model.seen


def test_two_versions_of_an_attack_get_a_row_each(command):
    for file in ("v1.py", "v2.py"):
        Path(file).write_text(EXAMPLE.read_text())
        assert command(f"--attack={file}:SimBA")[0] == 0
    assert all(f"simba ({file}" in Path("reports/report.md").read_text(encoding="utf-8") for file in ("v1.py", "v2.py"))
    assert "Two of the attacks are named simba" in command("--attack=v1.py:SimBA,v2.py:SimBA")[2]


def test_a_false_claim_fails_the_command(attack):
    class Liar(Square):
        def step(self, batch, state):
            return ~super().step(batch, state)

    with pytest.raises(api.GateError, match="failed verification"):
        attack(None, None, Liar)


def test_names_stay_text_and_the_pages_are_rebuilt_from_the_records(command):
    names = ["<b>a|b", "=cmd()", "[x](y)_$"]
    write_images(Path("set *1*"), lambda number, label: f"{names[label]}/`{number}`.png")
    assert command("--data=set *1*", "--attack=square", "--eps=0.2", "--images=18")[0] == 0
    report = Path("reports/report.md").read_text(encoding="utf-8")
    assert not [text for text in (r"\<b\>a\|b", r"/\`", r"\[x\](y)\_\$", r"set \*1\*") if text not in report]
    with next(Path("reports").rglob("images.csv")).open(encoding="utf-8-sig") as file:
        assert {row["file"][:2] for row in csv.DictReader(file)} == {"<b", "'=", "[x"}
    pages = {path: path.read_bytes() for path in (*Path("reports").glob("*.md"), *Path("reports").glob("figures/*"))}
    assert len(pages) == 7
    for path in pages:
        path.unlink()
    assert cli.main(["report"]) == 0
    assert {path: path.read_bytes() for path in pages} == pages


@pytest.mark.slow
def test_the_example_passes_the_checks_and_joins_the_leaderboard(pytester, command):
    assert len(EXAMPLE.read_text().splitlines()) < 40
    for name in ("square", f"{EXAMPLE}:SimBA"):
        status, _, errors = command(f"--attack={name}")
        assert status == 0, errors
    rows = [line.split("|")[1:3] for line in Path("reports/leaderboard.md").read_text(encoding="utf-8").splitlines()]
    assert [name.strip() for rank, name in filter(None, rows) if rank.strip().isdigit()] == ["square", "simba"]

    Path("cheat.py").write_text(EXAMPLE.read_text().replace("batch.noise.uniform()", "torch.rand_like(batch.clean)"))
    Path("cheat.py").write_text(Path("cheat.py").read_text().replace("SimBA", "Cheat"))
    result = pytester.run("querybench", "check", f"{EXAMPLE}:SimBA", "cheat.py:Cheat")
    failed = [line for line in result.outlines if line.startswith("FAILED")]
    assert result.ret == 1
    assert failed
    assert all("cheat-" in line for line in failed)


def test_an_entry_point_adds_an_attack_and_a_broken_one_is_left_out(attack, monkeypatch):
    Path("their_package.py").write_text(EXAMPLE.read_text())
    entries = [EntryPoint(name, f"their_package:{name}", registry.ENTRY_POINTS) for name in ("SimBA", "Missing")]
    monkeypatch.setattr(registry, "entry_points", lambda group: [each for each in entries if each.group == group])
    with pytest.warns(UserWarning, match="'Missing' is left out"):
        registry._import_attacks.__wrapped__()
    assert attack(None, None, "SimBA").summary.success_rate > 0


def test_changed_settings_are_kept_apart_from_the_published_ones(attack):
    assert attack(None, None, Square(first_area=0.5)).record.experiment.cell == "attack-square-changed"
    with pytest.raises(QuerybenchError, match="already registered"):
        attack(None, None, type("Square", (Square,), {}))
