"""Our bf16 on the CPU is no coarser than PyTorch's autocast."""

from functools import partial

import pytest
from autocast import MODELS, assert_as_close_as_autocast
from bench.commands import run


@pytest.mark.parametrize("name", MODELS)
def test_bf16_is_as_close_to_f32_as_autocast_is(text, tmp_path, name):
    probe = partial(run, "bertsmith-dev probe", bf16=True)
    assert_as_close_as_autocast(probe, name, text, tmp_path)
