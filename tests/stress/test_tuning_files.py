"""A damaged tuning file is refused and changes nothing, or loads and does no harm."""

import json
import random

import numpy as np
from training import make_batch, make_step

import gpuops as go
from gpuops import _native, _tuning
from oracle import assert_close

NAMES = ["implicit_gemm", "depthwise", "pixel_blocks", "winograd_4", "winograd_2x2", "portable"]
NAMES += ["scaled", "split_batch", "split_hidden"]
VALUES = [None, True, 1, 1.5, np.nan, 10**400, "", "\0", "\ud800", "é" * 9999, [], {}, [[]], *NAMES]


def damaged_value(generator, value):
    if not (value and isinstance(value, list | dict)) or generator.random() < 0.05:
        return generator.choice(VALUES)
    result = value.copy()
    key = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
    key = "entries" if "entries" in value and generator.random() < 0.8 else key
    result[key] = damaged_value(generator, value[key])
    if generator.random() < 0.05:
        del result[key]
    return result


def damaged_bytes(generator, data):
    start, source = generator.randrange(len(data)), generator.randrange(len(data))
    piece = generator.choice([b"", generator.randbytes(1), data[source : source + 40], b"[" * 9999])
    return data[:start] + piece + data[start + generator.choice([0, 1, 1, 9, len(data)]) :]


def test_damaged_files(tmp_path, is_full):
    path, copy = tmp_path / "tuning.json", tmp_path / "copy.json"
    step, parameters = make_step()
    args = parameters, *make_batch(9, 2)
    expected = step(*args)
    go.compile(step, tune=True)(*args)
    go.save_tuning(path)
    good, refused, count = path.read_bytes(), 0, 20_000 if is_full else 150
    for seed in range(count):
        generator = random.Random(seed)
        document = damaged_value(generator, json.loads(good))
        path.write_bytes(
            json.dumps(document).encode() if seed % 2 else damaged_bytes(generator, good)
        )
        _native.clear_tuning()
        _tuning._foreign.clear()
        try:
            go.load_tuning(path)
        except ValueError as error:
            assert str(error).startswith("load_tuning: "), seed
            assert not _native.tuning_entries() and not _tuning._foreign, seed
            refused += 1
            continue
        assert_close(step(*args), expected)
        go.save_tuning(copy)
        written, read = (json.loads(each.read_bytes())["entries"] for each in (copy, path))
        assert all(any(new.items() <= old.items() for old in read) for new in written), seed
    print(f"{refused} of {count} were refused")
    assert 0 < refused < count
