"""HDF5 in and out, against h5py and its filters."""

import gzip
import json
import signal
import subprocess

import h5py
import hdf5plugin
import numpy as np
import pytest
from arrays import IMAGES, RANDOM, check_damage_is_told, check_reads_as, refusal, written
from testbed import BIN, wait_until


def save(path, datasets, **options):
    with h5py.File(path, "w") as file:
        for name, data in datasets.items():
            file.create_dataset(name, data=data, **options)
    return path


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u4", "i8", "f2", "f4", "f8", "c8", "c16"])
def test_each_type_goes_out_and_comes_in(bare_host, dtype):
    array = IMAGES.astype(dtype)
    path = written(bare_host, array, "out.h5")
    with h5py.File(path) as file:
        assert file["entry/data/data"].dtype == array.dtype
        assert np.array_equal(file["entry/data/data"], array)
    check_reads_as(bare_host, path, array)


@pytest.mark.parametrize("shape", [(3000,), (2500, 3), (3, 512, 512), (0, 4), (4, 0)])
def test_frames_of_any_size_make_nexus(bare_host, shape):
    array = RANDOM.random(shape).astype("f4")
    path = written(bare_host, array, "out.nxs", "--source", 9)
    with h5py.File(path) as file:
        entry = file[file.attrs["default"]]
        data = entry[entry.attrs["default"]]
        assert (entry.attrs["NX_class"], data.attrs["NX_class"]) == ("NXentry", "NXdata")
        assert np.array_equal(data[data.attrs["signal"]], array)
        assert list(data["index"]) == list(range(len(array)))
        assert set(data["source"]) <= {9}
        assert np.all(np.diff(data["time"]) >= 0)
    assert path.stat().st_size < 1.1 * array.nbytes + 300_000


FILTERS = {
    "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf"},
    "szip": {"compression": "szip"},
    "bslz4": hdf5plugin.Bitshuffle(cname="lz4"),
    "bszstd": hdf5plugin.Bitshuffle(cname="zstd"),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
    "lz4": hdf5plugin.LZ4(nbytes=1000),
    "zstd": hdf5plugin.Zstd(),
    "blosc": hdf5plugin.Blosc(cname="lz4"),
}


@pytest.mark.parametrize("name", FILTERS)
def test_a_compressed_dataset_is_read(bare_host, tmp_path, name):
    array = np.tile(IMAGES, (1, 3, 1)).astype(">u4")
    path = save(tmp_path / "in.h5", {"a/b": array}, chunks=(3, 101, 53), **FILTERS[name])
    check_reads_as(bare_host, path, array)


def test_a_detectors_linked_series_is_one_stream(bare_host, tmp_path):
    with h5py.File(tmp_path / "x_master.h5", "w") as master:
        master["entry/instrument/detector/pixel_mask"] = IMAGES[0]
        for number, part in enumerate(np.split(IMAGES, [3, 6]), 1):
            name = save(
                tmp_path / f"x_data_{number:06}.h5", {"entry/data/data": part}, **FILTERS["bslz4"]
            ).name
            master[f"entry/data/data_{number:06}"] = h5py.ExternalLink(name, "/entry/data/data")
    check_reads_as(bare_host, tmp_path / "x_master.h5", np.tile(IMAGES, (2, 1, 1)), "--loop", 2)
    with h5py.File(tmp_path / "x_master.h5", "r+") as master:
        del master["entry/data/data_000001"]
    assert "only 2 parts" in check_reads_as(bare_host, tmp_path / "x_master.h5", IMAGES[3:])
    (tmp_path / "x_data_000002.h5").unlink()
    refusal(bare_host, tmp_path / "x_master.h5").fail_with("x_data_000002.h5", "missing")


def test_a_virtual_dataset_needs_all_its_sources(bare_host, tmp_path):
    layout = h5py.VirtualLayout(IMAGES.shape, IMAGES.dtype)
    for first in (0, 1):  # As writers that take turns leave it.
        part = IMAGES[first::2]
        layout[first::2] = h5py.VirtualSource(
            save(tmp_path / f"{first}.h5", {"d": part}).name, "d", part.shape
        )
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    check_reads_as(bare_host, tmp_path / "all.h5", IMAGES)
    (tmp_path / "1.h5").unlink()
    refusal(bare_host, tmp_path / "all.h5").fail_with('"1.h5"', "missing")


def test_a_virtual_dataset_with_a_gap_is_told(bare_host, tmp_path):
    layout = h5py.VirtualLayout((8, 37, 53), "u2")
    layout[:7] = h5py.VirtualSource(save(tmp_path / "0.h5", {"d": IMAGES}).name, "d", IMAGES.shape)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    assert "1961 elements" in refusal(bare_host, tmp_path / "all.h5").succeed().err


def test_one_image_is_one_frame_if_that_is_its_shape(bare_host, tmp_path):
    check_reads_as(bare_host, save(tmp_path / "in.h5", {"dark": IMAGES[0]}), IMAGES[:1], "--shape", "37,53")


def test_several_candidates_are_listed(bare_host, tmp_path):
    path = save(tmp_path / "in.h5", {"x/data": IMAGES, "x/dark\x1b": IMAGES[:2], "x/theta": np.arange(7.0)})
    said = refusal(bare_host, path).fail_with("/x/data", "u16[7,37,53]", "u16[2,37,53]", "--dataset").err
    assert "theta" not in said
    assert "\x1b" not in said
    refusal(bare_host, path, "--dataset", "/x/flat").fail_with("no dataset", "/x/data")
    check_reads_as(bare_host, path, IMAGES, "--dataset", "x/data")
    check_reads_as(bare_host, path, np.arange(7.0), "--dataset", "/x/theta")


def test_a_packed_or_misnamed_file_or_one_with_a_user_block_reads_the_same(bare_host, tmp_path):
    with h5py.File(tmp_path / "in.mat", "w", userblock_size=512) as file:
        file["a"] = file["twin"] = file.create_dataset("d", data=IMAGES)
    (tmp_path / "in.h5.gz").write_bytes(gzip.compress(save(tmp_path / "bare", {"d": IMAGES}).read_bytes()))
    check_reads_as(bare_host, tmp_path / "in.mat", IMAGES)
    for name in ("in.h5.gz", "bare"):
        check_reads_as(bare_host, tmp_path / name, IMAGES, "--dataset", "d")


@pytest.mark.parametrize("name", ["raw.h5", "raw.tif"])
def test_raw_frames_that_the_first_release_saved_under_such_a_name_are_read(bare_host, tmp_path, name):
    IMAGES.tofile(tmp_path / name)
    rows = IMAGES.reshape(len(IMAGES), -1).view("u1")
    check_reads_as(bare_host, tmp_path / name, rows, "--frame-bytes", rows.shape[1])


def test_what_was_never_written_is_told(bare_host, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("part", IMAGES.shape, "u2", chunks=(1, 37, 53))[:4] = IMAGES[:4]
        file.create_dataset("none", (2**40, 2**14, 2**14), "u2", chunks=(1, 64, 64))
        file.create_dataset("huge", (1, 2**20, 2**20), "u2", chunks=(1, 64, 64))
        file.create_dataset("outside", (1, 4), "u1", external=[(tmp_path / "secret", 0, 4)])
        file.create_dataset("strange", data=IMAGES, **hdf5plugin.BZip2())
        file["text"] = ["a", "b"]
    expected = np.concatenate([IMAGES[:4], 0 * IMAGES[4:]])
    assert "only 4 of the 7 chunks" in check_reads_as(
        bare_host, tmp_path / "in.h5", expected, "--dataset", "part"
    )
    causes = {
        "none": "ever written",
        "huge": "",
        "outside": "other files",
        "strange": "307",
        "text": "numbers",
    }
    for name, cause in causes.items():
        refusal(bare_host, tmp_path / "in.h5", "--dataset", name).fail_with("in.h5", cause)


def test_damage_is_told(bare_host, tmp_path):
    path = save(tmp_path / "in.h5", {"a/b": IMAGES}, chunks=(1, 37, 53), **FILTERS["bslz4"])
    whole = path.read_bytes()
    for data, cause in [(b"", "empty"), (whole[:-100], "truncated"), (b"text" * 9, "not an HDF5")]:
        (tmp_path / "bad.h5").write_bytes(data)
        refusal(bare_host, tmp_path / "bad.h5").fail_with("bad.h5", cause)
    with h5py.File(path) as file:
        place = file["a/b"].id.get_chunk_info(4).byte_offset
    (tmp_path / "bad.h5").write_bytes(whole[: place + 12] + b"\xff" * 4 + whole[place + 16 :])
    subscriber = bare_host.start("framecast", "sub", "s", "--out", tmp_path / "out.npy")
    bare_host.start("framecast", "pub", "s", tmp_path / "bad.h5").fail_with("frame 4 is damaged", timeout=60)
    subscriber.fail_with("frame 4 is damaged")
    assert np.array_equal(np.load(tmp_path / "out.npy"), IMAGES[:4])
    check_damage_is_told(bare_host, path, 5000)


def counted(count, size):
    return np.repeat(np.arange(count, dtype="u4"), size // 4).reshape(count, -1)


def frames_so_far(path):
    try:
        with h5py.File(path, swmr=True) as file:
            return len(file["entry/data/data"])
    except (OSError, KeyError):
        return 0  # It is being laid out.


def test_it_is_read_while_it_is_written(bare_host, tmp_path):
    path, frames = tmp_path / "out.h5", counted(9, 4096)
    subscriber = bare_host.start("framecast", "sub", "s", "--out", path)
    publisher = bare_host.start(
        "framecast", "pub", "s", "-", "--shape", 1024, "--dtype", "uint32", stdin=subprocess.PIPE
    )

    def send(some, count):
        publisher.process.stdin.write(some.tobytes())
        publisher.process.stdin.flush()
        wait_until(count, "the frames to show")

    send(frames[:4], lambda: frames_so_far(path) == 4)
    with h5py.File(path) as file:
        assert np.array_equal(file["entry/data/data"], frames[:4])
    with pytest.raises(OSError, match="lock"):
        h5py.File(path, "r+")
    with h5py.File(path, swmr=True) as file:
        data = file["entry/data/data"]
        send(frames[4:], lambda: data.refresh() or len(data) == 9)
        assert np.array_equal(data, frames)
    publisher.process.stdin.close()
    subscriber.succeed()


@pytest.mark.parametrize("size", [64, 1 << 17])
def test_a_kill_at_any_moment_leaves_whole_frames(bare_host, tmp_path, size):
    np.save(tmp_path / "in.npy", counted(100, size))
    for turn in range(6):
        path = tmp_path / f"{turn}.h5"
        subscriber = bare_host.start("framecast", "sub", f"s{turn}", "--out", path)
        publisher = bare_host.start(
            "framecast", "pub", f"s{turn}", tmp_path / "in.npy", "--loop", 0, "--rate", 5000
        )
        wait_until(lambda path=path, least=30 * turn: frames_so_far(path) > least, "frames")
        subscriber.signal(signal.SIGKILL)
        subscriber.wait()
        publisher.signal(signal.SIGKILL)
        with h5py.File(path) as file:
            data = file["entry/data/data"][:]
            assert len(data) > 30 * turn
            assert np.all(file["entry/data/index"][: len(data)] % 100 == data.T)
        path.unlink()


def test_a_full_disk_leaves_the_frames_that_were_counted(bare_host, tmp_path):
    frames = counted(100, 1 << 17)
    np.save(tmp_path / "in.npy", frames)
    limited = ["prlimit", "--fsize=3000000", BIN / "framecast"]
    subscriber = bare_host.start(*limited, "sub", "s", "--out", tmp_path / "out.h5", "--json")
    bare_host.start("framecast", "pub", "s", tmp_path / "in.npy").wait()
    subscriber.fail_with("out.h5", "File too large")
    delivered = json.loads(subscriber.out)["delivered"]
    assert delivered > 10
    with h5py.File(tmp_path / "out.h5") as file:
        assert np.array_equal(file["entry/data/data"], frames[:delivered])


def test_real_projections_go_out_and_come_in(bare_host, inputs):
    tooth = np.load(inputs("tooth"))
    check_reads_as(bare_host, written(bare_host, tooth, "tooth.h5"), tooth)
