"""Samples the demo's logits with an installed package. install_check.sh runs this."""

import json
import sys

import numpy as np
from servers import ROOT, BlockingAsyncClient, running_server

import logitd

assert logitd.__file__.startswith(sys.prefix), logitd.__file__
logits = np.load(ROOT / "client/examples/demo/logits.npy")
options = {"top_k": [50, 0, 1, 5], "top_p": 0.9, "seed": 1, "offset": 0, "logprobs": 2}

with running_server() as target, logitd.Client(target) as client:
    assert (client.sample(logits, temperature=0).tokens == logits.argmax(1)).all()
    tokens = client.sample(logits, **options).tokens.tolist()
    with BlockingAsyncClient(target) as async_client:
        assert async_client.sample(logits, **options).tokens.tolist() == tokens

if sys.argv[1] == "local":
    local = logitd.Local()
    assert local.sample(logits, **options).tokens.tolist() == tokens
    print(f"Local is built for {local.info().backend}")
else:
    try:
        logitd.Local()
    except logitd.NotBuiltError as error:
        assert "could not find a C++20 compiler" in str(error), error
    else:
        raise AssertionError("Local was built without a compiler")

vocabulary = (ROOT / "client/examples/demo/vocabulary.txt").read_text().splitlines()
print([json.loads(vocabulary[token]) for token in tokens])
