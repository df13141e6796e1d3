import json

import numpy as np

import tracedmodule as tm


def carrier(assets=None, model=None, **sections):
    """A loaded model with these assets and settings. By default its input has none of the usual names."""
    assets = dict(assets or {})
    if sections:
        assets["preprocessing.json"] = json.dumps(sections).encode()
    return tm.loads(tm.dumps(model or tm.trace_module(lambda x: x + 1, np.ones(2)), assets=assets))
