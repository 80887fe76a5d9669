import gzip
import pickle
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from querybench.models.datasets import DATASETS, samples
from querybench.models.errors import QuerybenchError, UnavailableError
from querybench.models.storage import data_folder, file_checksum
from tests.doubles import write_cifar


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"]


@pytest.fixture
def hosted(server, tmp_path):
    dataset = replace(DATASETS["cifar100"], sizes={"train": 10, "test": 5})
    write_cifar(dataset, tmp_path / "source")
    with tarfile.open(server.folder / "cifar.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "source", dataset.folder_name)
    return replace(
        dataset, archives={f"{server.url}/cifar.tar.gz": file_checksum(server.folder / "cifar.tar.gz", "md5")}
    )


def test_a_missing_dataset_is_downloaded_once(hosted, server):
    first = hosted.load("test")
    shutil.rmtree(server.folder)
    assert first.pixels.shape == (5, 3, 32, 32)
    assert hosted.load("test").checksum == first.checksum


@pytest.mark.parametrize(
    ("damage", "message"),
    [(Path.unlink, "Could not download"), (lambda path: path.write_bytes(path.read_bytes()[:99]), "checksum")],
)
def test_a_failed_download_says_what_to_do_and_leaves_nothing(hosted, server, damage, message):
    damage(server.folder / "cifar.tar.gz")
    with pytest.raises(UnavailableError, match=f"{message}.*unpack it yourself"):
        hosted.load("test")
    assert not hosted.on_disk()
    assert not files_in(data_folder())


def test_a_python_2_pickle_like_the_official_ones_is_read():
    def string(raw):
        return b"T" + len(raw).to_bytes(4, "little") + raw

    pixels = bytes(range(256)) * 12
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x01M\x00\x0c\x86"
    array += dtype + b"\x89" + string(pixels) + b"tb"
    dataset = replace(DATASETS["cifar10"], sizes={"test": 1})
    dataset.folder.mkdir(parents=True)
    (dataset.folder / "test_batch").write_bytes(b"\x80\x02}(U\x04data" + array + b"U\x06labels]K\x07au.")
    images = dataset.load("test")
    assert (bytes(images.pixels.flatten().tolist()), images.labels.tolist()) == (pixels, [7])


def batch(count=200, label=0, dtype=np.uint8):
    return pickle.dumps({"data": np.zeros((count, 3072), dtype), "labels": [label] * count}, protocol=4)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "FileNotFoundError"),
        (b"", "EOFError"),
        (batch()[:5000], "truncated"),
        (b"<html>Not found</html>", "UnpicklingError"),
        (batch(count=3), "has 3 images, not 200"),
        (batch(label=10), "labels outside 0 to 9"),
        (batch(dtype=np.float32), "not bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_dataset_is_refused_with_the_cause(small_cifar10, contents, cause):
    path = small_cifar10.folder / "test_batch"
    path.unlink() if contents is None else path.write_bytes(contents)
    with pytest.raises(QuerybenchError, match=f"{cause}.*QUERYBENCH_DATA"):
        small_cifar10.load("test")


def test_a_dataset_cannot_run_code(small_cifar10, tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (small_cifar10.folder / "test_batch").write_bytes(pickle.dumps(Touches()))
    with pytest.raises(QuerybenchError, match="not an array"):
        small_cifar10.load("test")
    assert not (tmp_path / "ran").exists()


def test_the_seeded_order_is_the_authors():
    dataset = DATASETS["cifar10"]
    write_cifar(dataset, dataset.folder, ["test"])
    assert samples.shuffled_test_set(dataset).ids[:5].tolist() == [2374, 1784, 6301, 1600, 7920]


@pytest.mark.parametrize(("name", "first_labels"), [("cifar10", [3, 8, 8, 0, 6]), ("cifar100", [49, 33, 72, 51, 71])])
def test_the_bundled_images_open_the_official_test_set(name, first_labels):
    images = samples.bundled_sample(DATASETS[name])
    assert images.pixels.shape == (DATASETS[name].bundled, 3, 32, 32)
    assert images.labels[:5].tolist() == first_labels


def write_authors_sample(**changes):
    path = data_folder() / "attacked_images/CIFAR-10/CIFAR-10_images.npz"
    path.parent.mkdir(parents=True)
    arrays = {"images": np.full((1000, 3, 32, 32), 0.5, "f4"), "labels": np.ones(1000), "image_id": np.arange(1000) * 2}
    np.savez(path, **arrays | changes)
    return path


def test_the_authors_sample_keeps_its_ids_and_pixels():
    write_authors_sample()
    images = samples.authors_sample(DATASETS["cifar10"])
    assert images.ids[:3].tolist() == [0, 2, 4]
    assert torch.all(images.pixels == 0.5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"images": np.zeros((1000, 32, 32, 3), "f4")}, "shape"),
        ({"images": np.full((1000, 3, 32, 32), 255, "u1")}, "between 0 and 1"),
        ({"labels": np.full(1000, 99)}, "labels outside"),
        ({"image_id": np.zeros(1000)}, "distinct id"),
        ({}, "truncated"),
    ],
)
def test_a_wrong_authors_sample_is_refused(changes, cause):
    path = write_authors_sample(**changes)
    if not changes:
        path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(QuerybenchError, match=f"{cause}.*Download it again"):
        samples.authors_sample(DATASETS["cifar10"])


def test_mnist_is_downloaded_file_by_file_and_may_be_unzipped(small_mnist, server):
    before = small_mnist.load("test")
    assert before.checksum == samples.bundled_sample(small_mnist).checksum
    assert before.labels[:5].tolist() == [5, 0, 4, 1, 9]
    served = [Path(shutil.move(path, server.folder)) for path in files_in(small_mnist.folder)]
    shutil.rmtree(small_mnist.folder)
    hosted = replace(small_mnist, archives={f"{server.url}/{path.name}": file_checksum(path, "md5") for path in served})
    assert hosted.load("test").checksum == before.checksum

    for path in files_in(hosted.folder):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    assert hosted.load("test").checksum == before.checksum


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda contents: contents[:-20], "EOFError"),
        (lambda contents: b"<html>", "BadGzipFile"),
        (lambda contents: gzip.compress(gzip.decompress(contents)[:-1]), "not an array of 300 bytes"),
        (lambda contents: gzip.compress(gzip.decompress(contents)[:-1] + b"\x0a"), "labels outside"),
    ],
)
def test_a_damaged_mnist_is_refused_with_the_cause(small_mnist, damage, cause):
    path = small_mnist.folder / "raw/t10k-labels-idx1-ubyte.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(QuerybenchError, match=cause):
        small_mnist.load("test")
