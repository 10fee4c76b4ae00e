"""Our bf16 on CUDA is no coarser than PyTorch's autocast."""

from functools import partial

import pytest
from autocast import MODELS, assert_as_close_as_autocast
from conftest import report


@pytest.mark.parametrize("name", MODELS)
def test_bf16_is_as_close_to_f32_as_autocast_is(text, tmp_path, name):
    probe = partial(report, "bertsmith-dev probe", cuda=True)
    assert_as_close_as_autocast(probe, name, text, tmp_path)
