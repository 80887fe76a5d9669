import subprocess
import sys

import pytest

# PyTorch's flags cannot all be put back by hand, so each case has a process of its own.
PROGRAM = """
import torch
from querybench.methods.targets.precision import true_float32
b = torch.backends
{setting}
owners = b, b.cudnn, b.cudnn.conv, b.cudnn.rnn, b.cuda.matmul, b.mkldnn.matmul, b.mkldnn.conv
precisions = lambda: [owner.fp32_precision for owner in owners]
before = precisions()
with true_float32(torch.device("cpu")), true_float32(torch.device("cpu")):
    {use}
    assert set(precisions()) == {{"ieee"}}, precisions()
assert precisions() == before, (precisions(), before)
{afterwards}
"""
OLDER_FLAGS = "with b.cudnn.flags(): assert not b.cuda.matmul.allow_tf32"


@pytest.mark.parametrize(
    ("setting", "use", "afterwards"),
    [
        ("", OLDER_FLAGS, "assert b.cudnn.allow_tf32"),
        (
            "torch.set_float32_matmul_precision('medium')",
            OLDER_FLAGS,
            "assert torch.get_float32_matmul_precision() == 'medium'",
        ),
        ("b.fp32_precision = 'tf32'; b.cudnn.conv.fp32_precision = 'ieee'", "pass", ""),
    ],
)
@pytest.mark.slow
def test_true_float32_suits_both_of_pytorchs_sets_of_flags(setting, use, afterwards):
    subprocess.run([sys.executable, "-c", PROGRAM.format(setting=setting, use=use, afterwards=afterwards)], check=True)
