import shutil
import zipfile
from dataclasses import replace
from unittest.mock import patch

import pytest
import timm
import torch
from PIL import Image

from querybench.models.datasets.tiny_imagenet import TINY_IMAGENET
from querybench.models.errors import QuerybenchError
from querybench.models.registry import get_model
from querybench.models.storage import file_checksum
from querybench.models.training.supervised import classifier_step, inherit
from querybench.models.training.trainer import Training
from tests.doubles import WORDNET_IDS, write_tiny_imagenet


@pytest.fixture
def folder():
    write_tiny_imagenet(TINY_IMAGENET.folder)
    return TINY_IMAGENET.folder


def test_a_class_is_the_rank_of_its_wordnet_id_and_grey_files_get_three_channels():
    labels = write_tiny_imagenet(TINY_IMAGENET.folder, per_class=2)
    test_set, training_set = TINY_IMAGENET.load("test"), TINY_IMAGENET.load("train")
    assert (test_set.labels.tolist(), test_set.ids.tolist()) == (labels, list(range(12)))
    assert training_set.labels.tolist() == sorted(2 * list(range(200)))
    for images in (test_set, training_set):
        assert torch.equal(images.pixels, images.labels.byte().view(-1, 1, 1, 1).expand(-1, 3, 64, 64))
    assert TINY_IMAGENET.load("train", per_class=1).ids.tolist() == list(range(0, 400, 2))


def nest(folder):
    folder.rename(inner := folder.with_name("inner"))
    folder.mkdir()
    inner.rename(folder / folder.name)


def sort_into_classes(folder, pattern="val/{}"):
    for line in (folder / "val/val_annotations.txt").read_text().splitlines():
        file, name, *_ = line.split()
        (folder / pattern.format(name)).mkdir(parents=True)
        (folder / "val/images" / file).rename(folder / pattern.format(name) / file)


def flatten_for_image_folder(folder):
    sort_into_classes(folder)
    (folder / "val/val_annotations.txt").unlink()
    for path in list(folder.glob("train/*/images/*")):
        path.rename(path.parents[1] / path.name)


def link_class_folders(folder):
    sort_into_classes(folder, "elsewhere/{}")
    for path in (folder / "elsewhere").iterdir():
        (folder / "val/images" / path.name).symlink_to(path)


def resave_listings(folder):
    for path in (folder / "wnids.txt", folder / "val/val_annotations.txt"):
        lines = path.read_text().replace("\t", ";").splitlines()[::-1]
        path.write_text("\r\n\r\n".join(["file;class", *lines]), encoding="utf-8-sig")


def add_litter(folder):
    for name in ("val/images/._val_0.JPEG", "train/.DS_Store", f"train/{WORDNET_IDS[0]}/{WORDNET_IDS[0]}_boxes.txt"):
        (folder / name).write_text("litter")
    (folder / "val/images/val_1.JPEG").rename(folder / "val/images/val_1.jpg")


@pytest.mark.parametrize(
    "rearrange",
    [
        nest,
        sort_into_classes,
        lambda folder: sort_into_classes(folder, "val/images/{}"),
        lambda folder: sort_into_classes(folder, "val/{}/images"),
        flatten_for_image_folder,
        link_class_folders,
        resave_listings,
        add_litter,
    ],
)
def test_a_rearranged_folder_gives_the_same_images(folder, rearrange):
    before = [TINY_IMAGENET.load(split).checksum for split in ("train", "test")]
    rearrange(folder)
    assert [TINY_IMAGENET.load(split).checksum for split in ("train", "test")] == before


def misfile(folder):
    (folder / "val" / WORDNET_IDS[0]).mkdir()
    (folder / "val/images/val_0.JPEG").rename(folder / "val" / WORDNET_IDS[0] / "val_0.JPEG")


@pytest.mark.parametrize(
    ("split", "damage", "cause"),
    [
        ("test", lambda folder: (folder / "wnids.txt").unlink(), "no wnids.txt"),
        ("test", lambda folder: (folder / "wnids.txt").write_text("n00000001"), "lists 1 classes, not 200"),
        ("test", lambda folder: shutil.rmtree(folder / "val"), "no images"),
        ("test", lambda folder: (folder / "val/images/val_3.JPEG").unlink(), "lacks 1 listed images, such as val_3"),
        ("test", lambda folder: (folder / "val/val_annotations.txt").unlink(), "neither in val_annotations.txt"),
        ("test", lambda folder: (folder / "val/images/val_3.JPEG").write_bytes(b""), r"val_3.*is no picture"),
        ("test", lambda folder: Image.new("L", (32, 32)).save(folder / "val/images/val_3.JPEG"), r"\(32, 32\)"),
        ("test", lambda folder: shutil.copytree(folder / "val/images", folder / "val/more"), "has the same name"),
        ("test", misfile, "different classes"),
        ("train", lambda folder: shutil.rmtree(folder / "train" / WORDNET_IDS[7]), "n00000007 has no images"),
    ],
)
def test_a_damaged_folder_is_refused_with_the_cause(folder, split, damage, cause):
    damage(folder)
    with pytest.raises(QuerybenchError, match=f"{cause}.*QUERYBENCH_DATA"):
        TINY_IMAGENET.load(split)


def test_a_part_of_the_training_set_does_not_pass_for_a_full_training(folder):
    with pytest.raises(QuerybenchError, match=r"trains on 5,000 images.*only 200"):
        Training.of(get_model("wrn10_tinyimagenet")).run(classifier_step, torch.device("cpu"))


def test_the_archive_is_unpacked_in_the_standard_layout(server, tmp_path):
    labels = write_tiny_imagenet(tmp_path / "source/tiny-imagenet-200")
    with zipfile.ZipFile(served := server.folder / "tiny.zip", "w") as archive:
        for path in (tmp_path / "source").rglob("*"):
            archive.write(path, path.relative_to(tmp_path / "source"))
    dataset = replace(TINY_IMAGENET, archives={f"{server.url}/tiny.zip": file_checksum(served, "md5")})
    assert dataset.load("test").labels.tolist() == labels
    assert (dataset.folder / "wnids.txt").exists()


def test_a_vgg_inherits_all_but_its_first_and_last_linear_layers_from_timm():
    with torch.device("meta"):
        student, source = get_model("vgg11_tinyimagenet").build(), timm.create_model("vgg11")
    with patch.object(student, "load_state_dict") as load:
        inherit(student, source)
    fresh = student.state_dict().keys() - load.call_args.args[0].keys()
    assert {key.rpartition(".")[0] for key in fresh} == {"classifier.0", "classifier.6"}
