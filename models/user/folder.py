"""A folder of images: sorted into class folders, listed in a table of labels, or without labels."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePosixPath

from querybench.models.errors import QuerybenchError
from querybench.models.user.label_file import read_labels
from querybench.models.user.offer import Offer, as_label, natural_key, plain
from querybench.models.user.photographs import SUFFIXES, read_photograph

MAX_FILES = 2_000_000
TABLES = (".csv", ".tsv", ".txt")
SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
LITTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir")


def read_folder(folder: Path, table: Path | None = None) -> Offer:
    files, subfolders = _list(folder)
    names = sorted((name for name in files if PurePosixPath(name).suffix.lower() in SUFFIXES), key=natural_key)
    if not names:
        raise QuerybenchError(f"{folder} holds no image. Its files must end in one of {' '.join(sorted(SUFFIXES))}.")
    table = table or _find_table(folder, [name for name in files if "/" not in name])
    others = Counter(PurePosixPath(name).suffix.lower() for name in files).items()
    passed_over = [f"{count:,} {suffix}" for suffix, count in sorted(others) if suffix not in {*SUFFIXES, *TABLES, ""}]
    remarks = [f"Files of other kinds were passed over: {', '.join(passed_over)}."] if passed_over else []

    def offer(chosen: list[str]) -> Offer:
        return Offer(
            title=folder.resolve().name,
            names=chosen,
            read=lambda position: read_photograph(folder / chosen[position]),
            labels=None,
            remarks=remarks,
        )

    if table:
        labels = read_labels(table, names)
        if unlisted := len(names) - len(labels):
            remarks.append(f"Images that {table.name} does not list were left out: {unlisted:,}.")
        listed = [name for name in names if name in labels]
        class_names = sorted({plain(str(label)) for label in labels.values()})
        return replace(offer(listed), labels=[labels[name] for name in listed], class_names=class_names)
    if not (nested := [name for name in names if "/" in name]):
        return offer(names)
    if loose := [name for name in names if "/" not in name]:
        raise QuerybenchError(
            f"{folder} has images in folders, such as {nested[0]}, and outside them, such as {loose[0]}. "
            "Put each image in the folder of its class, or list them all in a labels.csv."
        )
    if all(name.count("/") > 1 for name in names) and {plain(name) for name in subfolders} & {"train", "test", "val"}:
        raise QuerybenchError(f"{folder} holds the splits of a dataset. Name one, such as {folder / subfolders[0]}.")
    return replace(offer(names), labels=[as_label(name.partition("/")[0]) for name in names], class_names=subfolders)


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in LITTER


def _may_hold_images(folder: Path) -> bool:
    """The results of one run must not become the images of the next."""
    own = folder.parent if folder.name in ("records", "adversarial", "figures") else folder
    return not _is_litter(folder.name) and not (own / "records" / "locks").is_dir()


def _list(folder: Path) -> tuple[list[str], list[str]]:
    """All files, by their paths from `folder`, and its own subfolders in the order of torchvision's ImageFolder."""

    def refuse(error: OSError) -> None:
        raise error

    files: list[str] = []
    subfolders: list[str] = []
    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here, prefix = Path(root), Path(root).relative_to(folder).as_posix().removeprefix(".")
        barred = {parent.resolve() for parent in (here, *here.parents)}  # A link may lead back up.
        folders[:] = sorted(
            name for name in folders if _may_hold_images(here / name) and (here / name).resolve() not in barred
        )
        subfolders = subfolders if prefix else list(folders)
        files += [f"{prefix}/{name}" if prefix else name for name in names if not _is_litter(name)]
        if len(files) > MAX_FILES:
            raise QuerybenchError(f"{folder} holds more than {MAX_FILES:,} files. Name a part of it.")
    return files, subfolders


def _find_table(folder: Path, names: list[str]) -> Path | None:
    # Most text files beside images are notes, so only one that says so is taken for labels.
    tables = [name for name in names if name.lower().endswith(TABLES[:2]) or name.lower() == "labels.txt"]
    tables = [name for name in tables if Path(name).stem.lower() == "labels"] or tables
    if len(tables) > 1:
        raise QuerybenchError(
            f"{folder} has several tables: {', '.join(sorted(tables))}. Give the one to use as --data."
        )
    if not tables and (sheets := [name for name in names if name.lower().endswith(SPREADSHEETS)]):
        raise QuerybenchError(f"{folder / sheets[0]} may hold the labels. Save it as CSV, or move it away.")
    return folder / tables[0] if tables else None
