import shutil
import subprocess
from unittest.mock import patch

import pytest

from querybench.benchmark.analysis.estimates import summarise
from querybench.benchmark.papers.catalogue import all_cells, tables
from querybench.benchmark.papers.cell import Published
from querybench.benchmark.papers.simulator import simulator_cells
from querybench.benchmark.records.format import Audit, Grade
from querybench.benchmark.reports.curves import success_by_budget
from querybench.benchmark.reports.figures import count
from querybench.benchmark.reports.plots import mean_by_success
from querybench.benchmark.reports.render import render_files
from tests.doubles import make_record, outcomes_of

CELLS = {cell.name: cell for cell in simulator_cells()}
CELL = CELLS["table3-cifar10-l2-untargeted-bandits-wrn28"]
AWKWARD = "a|b *c* <i>d</i> $e$ 50% \\input{f} #g_ &\n[h] 日本"


def pages(records):
    with patch("querybench.benchmark.reports.render._plots", return_value=[]):  # Drawing takes seconds.
        return {name: contents.decode() for name, contents in render_files(records).items()}


def rows(page, first_text):
    lines = [[value.strip() for value in line.split("|")[1:-1]] for line in page.splitlines() if line.startswith("|")]
    start = next(number for number, line in enumerate(lines) if first_text in line)
    return lines[start:]


def test_the_published_figures_are_complete():
    assert [len(cells) for cells in tables().values()] == [3, 96, 80, 72, 18, 12, 24, 24, 24, 24, 18, 4]
    assert CELL.published == Published(100, 107, 80)
    # The layout relies on every row having the same targets in the same order.
    for cells in tables().values():
        targets = list(dict.fromkeys(cell.column for cell in cells))
        assert [cell.column for cell in cells] == targets * (len(cells) // len(targets))


def test_each_figure_stands_in_its_column_above_the_published_one():
    page = pages([make_record(CELL, outcomes_of([20, 80, 400] * 100))])["table3.md"]
    header, *_ = rows(page, "Attack")
    ours, interval, paper, ratio, verdict = (dict(zip(header, row, strict=True)) for row in rows(page, "Bandits")[:5])
    columns = [f"{metric}<br>WRN-28" for metric in ("Success %", "Avg. queries", "Median queries")]
    assert [ours[column] for column in columns] == ["**100**", "**167**", "**80**"]
    assert [interval[column] for column in columns] == ["98.8–100", "149–187", "80–80"]
    assert [paper[column] for column in columns] == ["100", "107", "80"]
    assert [verdict[column] for column in columns] == ["agrees", "differs", "agrees"]
    assert ratio[columns[1]].startswith("1.56 (1.")
    assert ours["Success %<br>GDAS"] == "not run"


def test_table_2_has_the_papers_columns():
    page = pages([make_record(simulator_cells()[2], outcomes_of([20, 30, 700]))])["table2.md"]
    ours, _, paper, *_ = rows(page, "Simulator Attack")
    assert (ours[2:], paper[2:]) == (["**250**", "**30**", "**700**", "**100**"], ["92", "52", "834", "100"])


def test_the_released_reading_is_a_second_row():
    as_written, as_released = CELLS["table3-cifar10-l2-untargeted-simulator-gdas"].readings
    records = [make_record(as_written, outcomes_of([11])), make_record(as_released, outcomes_of([22]))]
    page = pages(records)["table3.md"]
    assert rows(page, "Simulator Attack")[0][7] == "**11**"
    assert rows(page, "Simulator Attack, as released")[0][7] == "**22**"
    assert "Cells run: 1 of 96" in page
    assert "Simulator Attack, as released" not in pages(records[:1])["table3.md"]


def test_the_checks_stand_under_table_5():
    def record(attack, target, successes, audit):
        outcomes = outcomes_of([5] * successes, failures=10 - successes)
        if audit.resends:
            outcomes[:2] = [
                outcome.model_copy(update={"holds": share}) for outcome, share in zip(outcomes, (1, 0.5), strict=False)
            ]
        cell = CELLS[f"table5-cifar10-linf-untargeted-{attack}-{target}"]
        return make_record(cell, outcomes).model_copy(update={"audit": audit})

    page = pages(
        [
            record("nes", "comdefend", 2, Audit(white_box_successes=9, resends=200, resend_successes=1)),
            record("nes", "pcl", 3, Audit(white_box_successes=10)),
            record("bandits", "pcl", 5, Audit(white_box_successes=10)),
        ]
    )["table5.md"]
    _, _, luck, _, _, comdefend, pcl, *_ = rows(page, "Checks")
    assert luck == ["CIFAR-10", "ComDefend", "NES", "10", "200", "20 (2.5–55.6)", "10 (0.3–44.5)", "75"]
    assert comdefend[1:5] == ["ComDefend", "90.00", "10", "90 (55.5–99.7)"]
    assert pcl[4:] == ["100 (69.2–100)", "50 (18.7–81.3)", "Bandits"]
    assert '-k "table5 and (cifar100 or tinyimagenet)"' in page


def test_a_dataset_in_a_later_section_is_plotted_and_not_called_missing():
    sources = {"cifar10": "bundled sample", "cifar100": "bundled sample", "tinyimagenet": "test set"}
    cells = {dataset: CELLS[f"table5-{dataset}-linf-untargeted-nes-pcl"] for dataset in sources}
    files = render_files([make_record(cells[name], outcomes_of([5]), image_source=sources[name]) for name in sources])
    assert b"have not been run" not in files["table5.md"]
    assert b"(figures/table5-tinyimagenet-linf.png)" in files["table5.md"]


def test_halves_round_up():
    assert [count(value) for value in (52.5, 53.5, 53.49)] == ["53", "54", "53"]


def test_stand_ins_and_cut_budgets_are_labelled_on_every_page():
    rendered = pages([make_record(CELL, outcomes_of([20] * 10), grade=Grade.STAND_IN, preset="quick", budget=1000)])
    for name in ("table3.md", "table3.tex", "summary.md", "summary.tex"):
        assert "Quick preset (stand-ins, smaller sample, cut budget): not comparable with the paper" in rendered[name]
    assert "**20†**" in rendered["table3.md"]
    assert "No cell of this table has been run" in rendered["table4.md"]


def test_protocols_are_kept_apart_with_the_fullest_first_whatever_the_order_of_the_records():
    records = [make_record(CELL, outcomes_of([images] * images)) for images in (5, 1000, 200)]
    page = pages(records)["table3.md"]
    assert pages(records[::-1]) == pages(records)
    assert page.index("**1000**") < page.index("Up to 200") < page.index("**200**") < page.index("Up to 5 ")


def test_a_cell_shows_its_best_grade_and_then_its_latest_run():
    records = [
        make_record(CELL, outcomes_of([11]), day=1),
        make_record(CELL, outcomes_of([22]), day=2),
        make_record(CELL, outcomes_of([33]), day=3, grade=Grade.STAND_IN),
    ]
    page = pages(records)["table3.md"]
    assert ["**11**" in page, "**22**" in page, "**33" in page] == [False, True, False]
    assert "Records not shown: 2" in page


def test_failed_verification_is_visible():
    outcomes = outcomes_of([5], failures=1)
    outcomes[1] = outcomes[1].model_copy(update={"rejection": "it is outside the ball"})
    rendered = pages([make_record(CELL, outcomes)])
    assert "(invalid: 1)" in rendered["table3.md"]
    assert "INVALID" in rendered["table3.md"]
    assert "1 FAILED VERIFICATION" in rendered["summary.md"]


def test_text_stays_text():
    rendered = pages([make_record(CELL, outcomes_of([5]), title=AWKWARD)])
    assert r"a\|b \*c\* \<i\>d\</i\> \$e\$ 50% \\input{f} \#g\_ \& \[h\] 日本" in rendered["table3.md"]
    assert r"\$e\$ 50\% \textbackslash{}input\{f\} \#g\_ \&" in rendered["table3.tex"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("name", [f"{name}.tex" for name in (*tables(), "summary")])
def test_latex_compiles_and_fits_the_page(name, tmp_path):
    outcomes = outcomes_of(range(1000, 10_000, 90), failures=11)
    records = [make_record(cell, outcomes, title=AWKWARD, grade=Grade.SAME_ARCHITECTURE) for cell in all_cells()[3:]]
    audit = Audit(white_box_successes=50, resends=10_000, resend_successes=20)
    records = [
        record.model_copy(update={"audit": audit}) if "table5" in record.experiment.cell else record
        for record in records
    ]
    (tmp_path / name).write_text(pages(records)[name], encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", name]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout
    assert "Overfull \\hbox" not in compiled.stdout


def test_the_curves_count_failures_against_the_success_rate():
    figures = summarise(outcomes_of([30, 10, 10, 70], failures=1))
    assert success_by_budget(figures.queries, figures.images, 100) == ([1, 10, 30, 70, 100], [0, 40, 60, 80, 80])
    assert mean_by_success(figures) == ([20, 40, 60, 80], pytest.approx([10, 10, 50 / 3, 30]))


def test_a_page_links_its_plots_even_if_nothing_succeeded():
    files = render_files([make_record(CELL, outcomes_of([], failures=2), title="$\\notmath$")])
    assert b"(figures/table3-cifar10-l2.png)" in files["table3.md"]
    assert files["figures/table3-cifar10-l2.png"].make().startswith(b"\x89PNG")


def test_the_summary_accounts_for_every_cell():
    summary = pages([make_record(CELL, outcomes_of([5]), budget=50, title="My net")])["summary.md"]
    (totals,) = [line for line in summary.splitlines() if line.startswith("| all")]
    assert totals.replace("|", "").split() == ["all", "399", "0", "0", "0", "1", "0", "398"]
    assert all(
        summary.count(f"{cell.name}{end}") == 1
        for cell, end in ((CELL, " "), (CELLS["table3-cifar100-l2-untargeted-nes-gdas"], ","))
    )
    assert "My net" in summary
