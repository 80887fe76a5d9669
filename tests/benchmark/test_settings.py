import pytest

from querybench.benchmark.engine.sweeps import check_sweep
from querybench.methods.registry import all_attacks
from querybench.methods.threat import Threat
from querybench.models.errors import QuerybenchError


def test_only_an_attacks_fields_are_offered_as_settings():
    attacks = [kind.suited_to(Threat("l2", "untargeted", 1), (3, 8, 8)) for kind in all_attacks().values()]
    with pytest.raises(QuerybenchError, match="no setting named 'traits'"):
        check_sweep({"traits": 1}, attacks)
