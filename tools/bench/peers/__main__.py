"""Usage: python -m bench.peers MODULE.FUNCTION '[ARGUMENTS]'. Prints the result as JSON."""

import contextlib
import importlib
import json
import sys

module, function = sys.argv[1].split(".")
with contextlib.redirect_stdout(sys.stderr):
    result = getattr(importlib.import_module(f"bench.peers.{module}"), function)(
        *json.loads(sys.argv[2])
    )
print(json.dumps(result))
