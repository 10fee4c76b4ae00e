"""Every flag, rule, recipe key and JSON key of a release is still there."""

import runpy

import pytest
from bench.commands import ROOT

interface = runpy.run_path(str(ROOT / "fixtures/make_interface.py"))["interface"]
RELEASES = sorted((ROOT / "fixtures/releases").iterdir())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_todays_interface_holds_that_of_a_release(release):
    promised = set((release / "interface.txt").read_text().splitlines())
    # It is left out only under --trim or --add-words, which 0.1.0 did not have. The release's own
    # command lines still write it, as `tools/dev/tests/workspace/releases.rs` shows.
    promised.discard("vocab_manifest.settings.vocab_size is always there")
    # These went with the upgrade steps in CHANGELOG.md.
    promised -= {
        "burn-bert-mlm train --init fast",
        'recipe.burn-bert-mlm.init = "fast"',
        "trainer_state.defaults: string",
    }
    assert len(promised) > 1000
    assert sorted(promised - set(interface(ROOT))) == []
