"""The folder loses no file of the user's, and mixes up no two models."""

from datetime import UTC, datetime
from pathlib import Path

import pytest
import torch

from querybench.benchmark import api, cli
from querybench.benchmark.records.store import RecordStore
from tests.own_model.user import IMAGES, Net

REPORTS = Path("reports")


def run(model, **options):
    api.attack(
        model, (IMAGES, None), "square", **{"eps": 0.1, "images": 4, "max_queries": 50, "device": "cpu"} | options
    )


def named(name, seed):
    def model(pixels):
        return Net(seed=seed)(pixels)

    model.__name__ = name
    return model


def test_files_that_we_did_not_write_or_that_were_edited_stay_and_ours_go_beside_them(capsys):
    REPORTS.mkdir()
    for name in ("report.md", "report.querybench.md", "table3.tex"):
        (REPORTS / name).write_text("\\documentclass[10pt]{article}\nmine\n\\end{document}")
    run(Net())
    (images,) = REPORTS.glob("adversarial/*")
    for path in (images / "notes.txt", images / "images.csv", next(images.glob("*.png")), REPORTS / "leaderboard.md"):
        with path.open("ab") as file:
            file.write(b"mine")
    mine = {path: path.read_bytes() for path in REPORTS.rglob("*.*") if path.is_file() and b"mine" in path.read_bytes()}
    assert cli.main(["report"]) == 0
    run(Net())
    assert {path: path.read_bytes() for path in mine} == mine
    assert len(mine) == 7
    assert {path.name for path in REPORTS.glob("*.querybench*")} - {"report.querybench.md"} == {
        "report.querybench2.md",
        "table3.querybench.tex",
        "leaderboard.querybench.md",
    }
    assert f"wrote {REPORTS.absolute() / 'report.querybench2.md'}" in capsys.readouterr().err


def test_a_folder_with_no_list_of_our_files_has_its_pages_renewed_and_keeps_copies():
    run(named("first", 1))
    before = (REPORTS / "report.md").read_bytes()
    (REPORTS / "records/written/pages.txt").unlink()
    run(named("second", 2))
    assert "second" in (REPORTS / "report.md").read_text(encoding="utf-8")
    assert [path.read_bytes() for path in REPORTS.glob("records/replaced/*/report.md")] == [before]
    assert not list(REPORTS.glob("*.querybench*"))


def test_each_model_keeps_its_page_and_the_report_is_the_last_runs_whatever_the_dates():
    run(named("first", 1))
    (record,) = (store := RecordStore(REPORTS)).records()
    store.write(record.model_copy(update={"finished_at": datetime(2999, 1, 1, tzinfo=UTC)}))
    assert cli.main(["report"]) == 0
    run(named("second", 2))
    run(named("third", 3))
    pages = {path: path.read_text(encoding="utf-8") for path in (*REPORTS.glob("runs/*"), REPORTS / "report.md")}
    assert sorted(text.split()[1] for text in pages.values()) == ["first:", "second:", "third:", "third:"]
    for path in pages:
        path.unlink()
    assert cli.main(["report"]) == 0
    assert {path: path.read_text(encoding="utf-8") for path in pages} == pages


@pytest.mark.parametrize(
    "form",
    [
        lambda logits: logits,
        lambda logits: logits.argmax(1),
        lambda logits: (100 * logits).softmax(1),
        lambda logits: logits + 0.1 * torch.randn(logits.shape),
    ],
)
def test_a_model_that_changed_slightly_behind_its_name_gets_another_record(attack, form):
    def key(change, **options):
        model = lambda pixels: form(Net()(pixels) + change * Net(seed=2)(pixels))  # noqa: E731
        return attack(model, None, "boundary", "l2", 2, images=2, max_queries=5, **options).record.experiment.key

    assert key(0) == key(0, batch_size=3) != key(0.005)


def test_two_models_that_give_every_question_one_label_keep_a_record_each(attack):
    def detector(threshold):
        return lambda pixels: (Net()(pixels)[:, 0] > threshold).long()

    keys = [
        attack(detector(at), (IMAGES, None), "boundary", "l2", 2, images=1, max_queries=3).record.experiment.key
        for at in (30, 60)
    ]
    assert len(set(keys)) == 2


def test_a_record_with_a_damaged_picture_is_passed_over(attack, capsys):
    record = attack().record
    record.outcomes[0] = record.outcomes[0].model_copy(update={"picture": "AAAA" + record.outcomes[0].picture[4:]})
    (store := RecordStore(REPORTS)).write(record)
    assert store.records() == []
    assert "is damaged" in capsys.readouterr().err
