"""A damaged file is refused with a ValueError, or gives what the whole one gives."""

import tracemalloc
import zipfile

import numpy as np
import pytest

import jaxmlp as jm


def linear_network(inputs):
    weights = np.arange(2 * inputs, dtype=np.float32).reshape(inputs, 2)
    return jm.Network((weights,), (np.ones(2, np.float32),), "relu")


def contents(net):
    return net.activation, [(a.dtype, a.shape, a.tobytes()) for a in (*net.weights, *net.biases)]


def test_any_one_flipped_bit_is_refused_or_harmless(tmp_path):
    # The weights must outgrow zipfile's first read, of 4,096 bytes, which would check them all.
    net, path = linear_network(1100), tmp_path / "net.npz"
    jm.save(net, path)
    whole, weights = path.read_bytes(), net.weights[0].tobytes()
    start = whole.index(weights)
    most_weights = range(start + 4, start + len(weights) - 4)
    refused = 0
    with open(path, "r+b", buffering=0) as file:
        for place in (place for place in range(len(whole)) if place not in most_weights):
            for bit in range(8):
                file.seek(place)
                file.write(bytes([whole[place] ^ (1 << bit)]))
                try:
                    loaded = jm.load(path)
                except ValueError as error:
                    assert str(path) in str(error), (place, bit)
                    refused += 1
                else:
                    assert contents(loaded) == contents(net), (place, bit)
            file.seek(place)
            file.write(whole[place : place + 1])
    assert refused >= 8 * 3 * 128  # at least every bit of the three entries' NumPy headers
    assert contents(jm.load(path)) == contents(net)


def test_a_bad_header_with_a_good_checksum_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "bad.npz", "w") as archive:
        archive.writestr("jaxmlp.npy", b"\x93NUMPY\x01\x00\x0c\x00{'shape': (\n")
    with pytest.raises(ValueError, match="damaged"):
        jm.load(tmp_path / "bad.npz")


def test_checking_holds_no_second_copy_of_a_large_array(tmp_path):
    net = linear_network(2_000_000)
    jm.save(net, tmp_path / "net")
    tracemalloc.start()
    try:
        jm.load(tmp_path / "net")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.25 * net.weights[0].nbytes
