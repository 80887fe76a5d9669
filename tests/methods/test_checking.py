"""What `querybench check` shows."""

from pathlib import Path

from querybench.benchmark.conformance.running import check_attacks
from querybench.methods import registry

EXAMPLE = Path(__file__).parents[2] / "examples" / "simba.py"


def test_a_fault_is_shown_once_with_the_line_of_the_attack(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(registry, "_ATTACKS", registry.all_attacks())
    lines = EXAMPLE.read_text().replace("lots.amax", "lots.largest").replace("SimBA", "Typo").splitlines()
    (file := tmp_path / "typo.py").write_text("\n".join(lines))
    number = next(number for number, line in enumerate(lines, 1) if "lots.largest" in line)

    assert check_attacks([f"{file}:Typo"]) == 1
    shown = capsys.readouterr().out
    assert f'typo.py", line {number}' in shown
    assert shown.count("AttributeError") == 1
    assert len(shown.splitlines()) < 8
