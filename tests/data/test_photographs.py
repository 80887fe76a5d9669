"""Image files keep their depth, and lose no band in silence."""

import io
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from querybench.models.classifier import NO_PREPROCESSING
from querybench.models.data.photographs import FRAMES, TRANSPARENT, read_photograph
from querybench.models.data.pixels import resized
from querybench.models.data.sources import open_data
from querybench.models.errors import QuerybenchError
from tests.user import IMAGES, picture

WIDE = IMAGES[0, :, :5]
DEEP = np.random.default_rng(0).integers(65_536, size=(5, 8, 4), dtype=np.uint16)
OPAQUE = np.dstack([DEEP[..., :3], np.full((5, 8), 65_535, np.uint16)])


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def png(values):
    """Pillow writes no 16-bit colour."""
    height, width, bands = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[bands], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def tiff(values, order="<", *, deflated=False, tags=()):
    height, width, bands = values.shape
    pixels = values.astype(f"{order}u2").tobytes()
    pixels = zlib.compress(pixels) if deflated else pixels
    fields = {256: width, 257: height, 258: 16, 259: 8 if deflated else 1, 262: 2, 273: 8, 277: bands, 278: height}
    fields |= {279: len(pixels), **dict(tags)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in sorted(fields.items()))
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(pixels))
    return start + pixels + struct.pack(f"{order}H", len(fields)) + entries + bytes(4)


def with_alpha(alpha, colours=WIDE):
    return picture(torch.cat([colours, alpha[None].byte()]))


def test_image_modes_and_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    cases = {
        "grey": (saved(picture(WIDE[:1])), WIDE[:1]),
        "8 bits in 16": (saved(Image.fromarray(WIDE[0].numpy().astype("u2") * 257)), WIDE[:1]),
        "opaque": (saved(picture(WIDE).convert("RGBA")), WIDE),
        "palette": (saved(picture(WIDE).quantize()), WIDE),
        "cmyk": (saved(picture(WIDE).convert("CMYK"), "TIFF"), WIDE),
        "turned": (saved(picture(WIDE.rot90(1, (1, 2))), exif=exif), WIDE),
    }
    for name, (file, expected) in cases.items():
        assert torch.equal(read_photograph(file, remarks := []), expected), name
        assert not remarks


DEEP_FILES = {
    "grey png": (saved(Image.fromarray(DEEP[..., 0])), 1),
    "grey tiff": (tiff(DEEP[..., :1], ">", tags={262: 1}), 1),
    "png": (png(DEEP[..., :3]), 3),
    "opaque png": (png(OPAQUE), 3),
    "tiff": (tiff(DEEP[..., :3]), 3),
    "big-endian tiff": (tiff(DEEP[..., :3], ">"), 3),
    "deflated tiff": (tiff(DEEP[..., :3], ">", deflated=True), 3),
}


@pytest.mark.parametrize("form", DEEP_FILES)
def test_16_bit_files_keep_every_bit(form):
    file, bands = DEEP_FILES[form]
    assert np.array_equal((65_535 * read_photograph(file, [])).round().permute(1, 2, 0), DEEP[..., :bands])


def test_16_bit_arrays_keep_every_bit():
    pixels = open_data((OPAQUE[None], None), 1).read(0)
    assert np.array_equal((65_535 * pixels).round().permute(1, 2, 0), DEEP[..., :3])


@pytest.mark.slow
def test_scaling_keeps_the_depth():
    faint = torch.tensor([1, 2, 3]).view(3, 1, 1).expand(3, 8, 12) / 65_535
    scaled = resized(faint, replace(NO_PREPROCESSING, size=(4, 4)).resize)
    torch.testing.assert_close(scaled, faint[:, :4, :4], atol=0, rtol=1e-5)


REFUSED = {
    "infrared as alpha": (saved(with_alpha(IMAGES[1, 0, :5])), "fourth band"),
    "deep infrared": (tiff(DEEP), "fourth band"),
    "extra sample": (tiff(DEEP, tags={338: 0}), "has 4 bands"),
    "glyph": (saved(with_alpha(255 * (WIDE[0] > 128), 0 * WIDE)), "alpha channel"),
    "deep ppm": (b"P6 8 5 65535\n" + DEEP[..., :3].tobytes(), "16-bit pixels"),
    "deep grey with alpha": (png(OPAQUE[..., 2:]), "16-bit pixels"),
    "deep cmyk": (tiff(DEEP, tags={262: 5}), "16-bit pixels"),
    "deep planes": (tiff(DEEP[..., :3], deflated=True, tags={284: 2}), "16-bit pixels"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_what_would_be_lost_is_named(form):
    file, message = REFUSED[form]
    with pytest.raises(QuerybenchError, match=f"scan .*{message}"):
        read_photograph(file, [], "scan")


def test_a_mask_and_further_pages_are_remarked_on_once():
    cut_out, remarks = saved(with_alpha(255 * (WIDE[0] > 128))), []
    pages = saved(picture(WIDE), "TIFF", save_all=True, append_images=[picture(255 - WIDE)])
    assert all(torch.equal(read_photograph(file, remarks), WIDE) for file in (cut_out, cut_out, pages))
    assert remarks == [TRANSPARENT, FRAMES]
