"""Samples cut from Megatron's corpora."""

import numpy as np
import pytest
from support.corpora import write_megatron

from refflow.core.errors import FormatError, RefflowError
from refflow.io.megatron import Samples

DOCUMENTS = np.split(np.arange(20), [3, 3, 10, 11, 16])


@pytest.fixture
def prefix(tmp_path):
    return write_megatron(tmp_path / "text", DOCUMENTS)


@pytest.mark.parametrize(("dtype", "code"), [("u1", 1), ("<i4", 4), ("<f4", 6), ("<u2", 8)])
def test_samples_overlap_by_a_token_across_documents_and_epochs(tmp_path, dtype, code):
    prefix = write_megatron(tmp_path / "text", DOCUMENTS, dtype, code)
    rows = Samples(prefix, 6, 5, shuffle=False, seed=0).rows(1, 4)
    assert rows.tolist() == [[x % 20 for x in range(at, at + 7)] for at in (6, 12, 18, 24)]


def test_a_split_takes_its_share_of_the_documents(prefix):
    samples = Samples(prefix, 5, 2, shuffle=False, seed=0, split_sizes=(2, 1), split_index=1)
    assert samples.rows(0, 2).tolist() == [[11, 12, 13, 14, 15, 16], [16, 17, 18, 19, 11, 12]]


def test_shuffling_sees_a_whole_epoch_before_a_little_used_last_one(prefix):
    def inputs(seed):
        return Samples(prefix, 1, 22, shuffle=True, seed=seed).rows(0, 19)[:, 0].tolist()

    assert len(set(inputs(1))) == 19
    assert inputs(1) == inputs(1) != inputs(2)


def test_wrong_requests_are_refused(prefix):
    with pytest.raises(RefflowError, match="has 3: raise its num_samples"):
        Samples(prefix, 6, 2, shuffle=False, seed=0).rows(2, 2)
    with pytest.raises(RefflowError, match="gets no tokens from the 6 documents"):
        Samples(prefix, 6, 2, shuffle=False, seed=0, split_sizes=(99, 1), split_index=1)
    with pytest.raises(RefflowError, match=r"there is no file .*text\.bin\.idx"):
        Samples(f"{prefix}.bin", 6, 2, shuffle=False, seed=0)


@pytest.mark.parametrize(
    ("suffix", "size", "message"),
    [(".idx", 20, "is not the index"), (".idx", 60, "promises"), (".bin", 39, "is cut short")],
)
def test_a_truncated_file_is_named(prefix, suffix, size, message):
    file = prefix.with_suffix(suffix)
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(FormatError, match=f"text{suffix} .*{message}"):
        Samples(prefix, 6, 2, shuffle=False, seed=0)
