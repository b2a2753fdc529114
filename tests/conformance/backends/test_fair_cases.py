"""Large cases on which PyTorch is right, and was once failed."""

import pytest

from conformance.backends.pytorch import PyTorchBackend
from conformance.goldens.tiers import entry_of, recipe_named
from conformance.running.protocol import InProcess
from conformance.running.runner import verdict_on
from refflow.core.errors import RefflowError


def golden_of(case_id, seed=0):
    try:
        return entry_of(recipe_named(case_id), seed).golden()
    except RefflowError as error:
        if "the op refuses it" not in str(error):
            raise
        return None


def status_of(case_id, seed=0):
    return verdict_on(InProcess(PyTorchBackend()), golden_of(case_id, seed)).status


@pytest.mark.parametrize(
    "case_id",
    [
        "adam_update/float64/uncorrected/axis-1=65+beta1=0.99+correction1=10.0+correction2=0.0625",
        "as_strided/float64/overlapping/shape1=5+view=misaligned,",
        "binary_cross_entropy_with_logits/float64/none/axis-1=154+inputs=4+data=offset,",
        "grid_sample/bfloat16/bilinear-reflection/space=64+space_=64",
        "kl_divergence/float32/batchmean/axis-1=4791+axis-2=1+fewer=1+use=inputs-kept",
        "scatter_along/float32/multiply/shape=715",
    ],
)
def test_another_sound_way_passes(case_id):
    assert status_of(case_id) == "passed"


@pytest.mark.parametrize(
    "case_id",
    [
        "distributed_sparse_softmax_cross_entropy/bfloat16/sequence/rows=15+rows1=15+classes=7"
        "+data=large,",
        "linear/float32/vector/out=260+in=5+front=1,1+data=coarse,+view=rows-apart,weight",
        "quantile/float32/linear/axis-2=5+axis-1=12+n=18+front=2,1+levels=0.3,0.3+data=wide,",
        "zeta/float32/order-3/axis-1=8+s=1+data=counts,",
    ],
)
def test_another_sound_way_passes_on_another_seed(case_id):
    assert status_of(case_id, 301) == "passed"


@pytest.mark.parametrize(
    ("fair", "change"),
    [
        ("adaptive_max_pool_indices/float32/3d/batch=4+space=5+space2=9", "data=nan,"),
        ("embed/int8/filled/shape1=64", "fill=300"),
        ("grid_sample/float32/nearest/space=4+space_=64+data=coarse,", "padding=reflection"),
        ("max_pool/float32/2d-overlapping-padded/space1=1", "dilations=2,2"),
        ("power/bfloat16/negative-base/axis-1=64", "b=100003"),
        ("resize/float32/nearest/space=26+extents=21,3", "extents=22,3"),
        ("scatter_along/float32/overwrite/shape=64+shape1=64", "axis=0"),
    ],
)
def test_no_case_is_made_where_frameworks_disagree(fair, change):
    assert status_of(fair) == "passed"
    assert golden_of(f"{fair}+{change}") is None
