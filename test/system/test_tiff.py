"""TIFF in and out, against tifffile and Pillow."""

import json

import numpy as np
import PIL.Image
import pytest
import tifffile
from arrays import IMAGES, RANDOM, check_damage_is_told, check_reads_as, refusal, written
from testbed import BIN

COLOURS = RANDOM.integers(0, 256, (3, 37, 53, 3)).astype("u1")
GREY = {"photometric": "minisblack"}


@pytest.mark.parametrize(
    "array", [IMAGES, IMAGES.astype("i4"), IMAGES.astype("f4"), COLOURS], ids=lambda a: a.dtype.name
)
@pytest.mark.parametrize("name", ["out.tif", "out.btf"])
def test_a_stack_goes_out_and_comes_in(bare_host, array, name):
    path = written(bare_host, array, name)
    with tifffile.TiffFile(path) as file:
        assert file.is_bigtiff == name.endswith("btf")
        assert file.asarray().dtype == array.dtype
        assert np.array_equal(file.asarray(), array)
        assert [json.loads(page.description)["index"] for page in file.pages] == list(range(len(array)))
    check_reads_as(bare_host, path, np.concatenate([array, array]), "--loop", 2)


SAVED = {
    "big-endian": (IMAGES, {**GREY, "byteorder": ">"}),
    "strips": (IMAGES, {**GREY, "compression": "zlib", "predictor": True, "rowsperstrip": 5}),
    "tiles": (IMAGES, {**GREY, "tile": (16, 32), "bigtiff": True}),
    "imagej": (IMAGES, {"imagej": True}),
    "imagej with one page": (IMAGES, {"imagej": True, "truncate": True, "byteorder": ">"}),
    "tifffile with one page": (IMAGES, {**GREY, "truncate": True}),
    "complex with one page": ((IMAGES + 2j).astype("c8"), {**GREY, "truncate": True, "byteorder": ">"}),
    "planes": (COLOURS, {"photometric": "rgb", "planarconfig": "separate", "rowsperstrip": 9}),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_stack_is_read_however_it_was_saved(bare_host, tmp_path, name):
    array, options = SAVED[name]
    tifffile.imwrite(tmp_path / "in.tif", np.moveaxis(array, 3, 1) if name == "planes" else array, **options)
    check_reads_as(bare_host, tmp_path / "in.tif", array)


def test_a_volume_in_one_page_is_refused(bare_host, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", IMAGES, **GREY, volumetric=True)
    refusal(bare_host, tmp_path / "in.tif").fail_with("several images in one page")


def test_a_thumbnail_is_no_frame(bare_host, tmp_path):
    with tifffile.TiffWriter(tmp_path / "in.tif") as file:
        file.write(COLOURS[0, :4, :4], subfiletype=1, photometric="rgb")
        file.write(IMAGES, **GREY)
    check_reads_as(bare_host, tmp_path / "in.tif", IMAGES)


def test_a_folder_is_read_in_natural_order(bare_host, tmp_path):
    (folder := tmp_path / "scan").mkdir()
    names = ["a_1.tif", "a_02.TIF", "a_9.tiff", "a_010.tif", "a_11.tif", "a_100.tif", "b_0.tif"]
    for name, image in zip(names, IMAGES, strict=True):
        PIL.Image.fromarray(image).save(folder / name, "tiff", compression="tiff_lzw")
    for other in ("._a_1.tif", "notes.txt"):
        (folder / other).write_text("not an image")
    check_reads_as(bare_host, folder, np.concatenate([IMAGES, IMAGES]), "--loop", 2)
    tifffile.imwrite(folder / "a_50.tif", IMAGES[0, :5])
    refusal(bare_host, folder).fail_with("a_50.tif", "frame 5", "u16[5,53]")


def test_damage_is_told(bare_host, tmp_path):
    whole = written(bare_host, IMAGES, "whole.tif").read_bytes()
    for end in (6, 1000, len(whole) // 2, len(whole) - 300):
        (tmp_path / "bad.tif").write_bytes(whole[:end])
        refusal(bare_host, tmp_path / "bad.tif").fail_with("bad.tif", "truncated")
    tifffile.imwrite(tmp_path / "small.tif", IMAGES[:, :4, :4], **GREY, compression="zlib")
    check_damage_is_told(bare_host, tmp_path / "small.tif", 600)


def test_a_stack_whose_pages_lead_in_a_circle_is_refused(bare_host, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", IMAGES[:2], **GREY)
    with tifffile.TiffFile(tmp_path / "in.tif") as file:
        first, link = file.pages[0].offset, file.pages.next_page_offset
    with (tmp_path / "in.tif").open("r+b") as file:
        file.seek(link)
        file.write(first.to_bytes(4, "little"))
    refusal(bare_host, tmp_path / "in.tif").fail_with("damaged")


def test_frames_that_are_no_images_are_refused_and_leave_no_file(bare_host, tmp_path):
    np.save(tmp_path / "in.npy", np.zeros((2, 5, 6, 7), "u1"))
    subscriber = bare_host.start("framecast", "sub", "s", "--out", tmp_path / "out.tif")
    bare_host.start("framecast", "pub", "s", tmp_path / "in.npy")
    subscriber.fail_with("u8[5,6,7]", ".h5")
    assert not (tmp_path / "out.tif").exists()


def test_a_full_disk_leaves_whole_pages(bare_host, tmp_path):
    np.save(tmp_path / "in.npy", IMAGES)
    subscriber = bare_host.start(
        "prlimit", "--fsize=15000", BIN / "framecast", "sub", "s", "--out", tmp_path / "out.tif"
    )
    bare_host.start("framecast", "pub", "s", tmp_path / "in.npy").wait()
    subscriber.fail_with("out.tif", "File too large")
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), IMAGES[:3])


def test_with_no_libtiff_it_says_what_to_install(bare_host, tmp_path):
    script = f"""
        mount --bind /dev/null /usr/lib/*-linux-gnu/libtiff.so.6
        {BIN}/framecast sub s --out out.tif"""
    bare_host.script(script, tmp_path).fail_with("install libtiff6")
