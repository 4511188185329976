"""Files through pub and sub."""

import numpy as np

RANDOM = np.random.default_rng(5)
IMAGES = RANDOM.integers(0, 300, (7, 37, 53)).astype("u2")


def carry(host, source, out, *arguments):
    """Gives what `pub` said."""
    subscriber = host.start("framecast", "sub", "s", "--out", out, "--force", "--timeout", 60)
    said = host.start("framecast", "pub", "s", source, *arguments).succeed().err
    subscriber.succeed()
    return said


def check_reads_as(host, source, expected, *arguments):
    out = host.folder / "read.npy"
    said = carry(host, source, out, *arguments)
    got = np.load(out)
    assert (got.dtype, got.shape) == (expected.dtype.newbyteorder("="), expected.shape)
    assert np.array_equal(got, expected)
    return said


def written(host, array, name, *arguments):
    np.save(host.folder / "sent.npy", array)
    carry(host, host.folder / "sent.npy", host.folder / name, *arguments)
    return host.folder / name


def refusal(host, source, *arguments):
    return host.start("framecast", "pub", "s", source, "--wait-for", 0, *arguments)


def check_damage_is_told(host, path, span, tries=40):
    """With bytes changed among its first `span`, it is read or refused in one line, and never crashes."""
    whole, random, refused = path.read_bytes(), np.random.default_rng(1), 0
    for _ in range(tries):
        data = np.frombuffer(whole, "u1").copy()
        data[random.integers(8, span, 12)] = random.integers(0, 256, 12)
        data.tofile(path)
        job = host.start("framecast", "info", path)
        if job.wait(60) != 0:
            job.fail_with(path.name)
            refused += 1
    assert refused > 0
