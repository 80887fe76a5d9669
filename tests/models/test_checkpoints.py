"""The reader of checkpoints, against PyTorch's own and on files that PyTorch's refuses."""

import io
import os
import pickle
import zipfile
from collections import OrderedDict, deque

import numpy as np
import pytest
import torch

from querybench.models.checkpoints import read_array_list, read_state_dict
from querybench.models.errors import QuerybenchError
from querybench.models.weights import read_torch_file

either_format = pytest.mark.parametrize("zipped", [True, False])


class Log(list):
    pass


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def save(contents, path, zipped):
    torch.save(contents, path, _use_new_zipfile_serialization=zipped)
    return path


@either_format
def test_tensors_of_any_kind_come_back_as_they_were(tmp_path, zipped):
    whole = torch.arange(24.0).view(2, 3, 4)
    tensors = OrderedDict(
        whole=whole,
        strided=whole.permute(2, 0, 1)[1:, :, ::2],
        parameter=torch.nn.Parameter(torch.ones(2)),
        number=torch.tensor(7),
        empty=torch.zeros(0, 3),
        **{
            str(kind): whole.to(kind)
            for kind in (torch.float64, torch.bfloat16, torch.uint16, torch.cfloat, torch.bool)
        },
    )
    tensors["parameter"].note = "with an attribute"
    found = read_state_dict(save(tensors, tmp_path / "file", zipped))
    assert list(found) == list(tensors)
    torch.testing.assert_close(found, dict(tensors), rtol=0, atol=0)


@either_format
def test_other_objects_stay_inert(tmp_path, zipped):
    others = Trap(tmp_path / "sprung"), Log([1, 2]), np.ones(3), {Log: {3}}, deque([1]), torch.nn.Linear(1, 1)
    path = save({"others": others, "state_dict": {"a": torch.ones(2)}}, tmp_path / "file", zipped)
    assert read_state_dict(path)["a"].tolist() == [1, 1]
    assert not (tmp_path / "sprung").exists()


def test_a_python_2_file_with_optimiser_state(tmp_path):
    """Python 2 wrote an id of 64 bits as text, and an OrderedDict's items as its argument."""

    class OldOrderedDict:
        def __reduce__(self):
            return OrderedDict, ([["a", torch.ones(2)]],)

    identity = 140_231_234_567_890
    path = save({"optimizer": {identity: torch.zeros(2)}, "state_dict": OldOrderedDict()}, tmp_path / "file", False)
    as_written = pickle.dumps(identity, 2)[2:-1]
    path.write_bytes(path.read_bytes().replace(as_written, b"I%d\n" % identity))
    with pytest.raises(pickle.UnpicklingError):
        torch.load(path, weights_only=True)
    assert read_state_dict(path)["a"].tolist() == [1, 1]


@either_format
def test_a_truncated_file_or_one_with_no_state_dict_gets_one_message(tmp_path, zipped):
    whole = save({"a": torch.ones(1000)}, tmp_path / "file", zipped).read_bytes()
    (tmp_path / "file").write_bytes(whole[:-8])
    for path in (tmp_path / "file", save(torch.nn.Linear(1, 1), tmp_path / "module", zipped)):
        with pytest.raises(QuerybenchError, match="truncated, or is no PyTorch checkpoint"):
            read_torch_file(path, "")


def test_a_pickled_list_of_arrays(tmp_path):
    arrays = np.array([np.arange(6, dtype="f4").reshape(2, 3), np.ones(4, "f4")], object)
    entry = io.BytesIO()
    np.lib.format.write_array_header_1_0(entry, np.lib.format.header_data_from_array_1_0(arrays))
    pickle.dump(arrays, entry, 2)
    with zipfile.ZipFile(tmp_path / "file", "w") as archive:
        archive.writestr("w.npy", entry.getvalue())
    assert [each.tolist() for each in read_array_list(tmp_path / "file")] == [each.tolist() for each in arrays]
