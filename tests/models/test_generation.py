"""logitd under a real model and a real grammar. tests/models/run.sh runs these."""

import json
import os
import subprocess
import sys

import jsonschema
import pytest
import torch
import transformers
import xgrammar
from servers import ROOT, BlockingAsyncClient, running_server

import logitd
from logitd.transformers import generate

MODEL = os.environ.get("LOGITD_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROMPTS = ["The capital of France is", "Once upon a time, in a town by the sea,", "def fibonacci("]
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "pattern": "^[A-Z][a-z]{2,9}$"},
        "days": {"type": "integer", "minimum": 1, "maximum": 30},
        "by": {"enum": ["train", "ship", "air"]},
        "paid": {"type": "boolean"},
    },
    "required": ["city", "days", "by", "paid"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


@pytest.fixture(scope="module")
def model():
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


@pytest.fixture(scope="module")
def inputs(tokenizer):
    return tokenizer(PROMPTS, padding=True, return_tensors="pt")


@pytest.fixture(scope="module")
def target():
    with running_server() as address:
        yield address


@pytest.fixture(scope="module")
def real_logits(model, inputs):
    """The logits at every position of the prompts."""
    with torch.no_grad():
        return model(**inputs).logits[inputs.attention_mask.bool()]


def test_greedy_text_equals_transformers(model, inputs, target):
    expected = model.generate(**inputs, do_sample=False, max_new_tokens=24)
    for sampler in (logitd.Local(), logitd.Client(target)):
        actual = generate(model, sampler, **inputs, temperature=0, max_new_tokens=24)
        assert torch.equal(actual, expected)


def test_penalized_greedy_text_equals_transformers(model, tokenizer):
    inputs = tokenizer("I said no, no, no, no,", return_tensors="pt")
    options = {"do_sample": False, "max_new_tokens": 20}
    expected = model.generate(**inputs, **options, repetition_penalty=1.5)
    actual = generate(model, logitd.Local(), **inputs, **options, repetition_penalty=1.5)
    assert torch.equal(actual, expected)
    assert not torch.equal(actual, model.generate(**inputs, **options))


def test_seeded_text_is_the_same_on_every_path(model, inputs, target):
    def text(sampler, seed):
        options = {"temperature": 0.9, "top_p": 0.95, "frequency_penalty": 0.2, "seed": seed}
        return generate(model, sampler, **inputs, **options, max_new_tokens=24).tolist()

    expected = text(logitd.Local(), 7)
    assert text(logitd.Client(target), 7) == expected
    with BlockingAsyncClient(target) as client:
        assert text(client, 7) == expected
    assert text(logitd.Local(), 8) != expected


def test_the_offset_advances(model, inputs):
    """At this temperature the noise alone decides, so a fixed offset would repeat one token."""
    ids = generate(model, logitd.Local(), **inputs, temperature=1e6, seed=1, max_new_tokens=8)
    assert len(set(ids[0, -8:].tolist())) == 8


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [(0.7, 50, 0.9, 0.0), (1.0, 0, 0.8, 0.0), (1.3, 0, 1.0, 0.05), (1.5, 200, 0.95, 0.01)],
)
def test_draws_lie_in_the_set_that_the_warpers_keep(
    real_logits, dtype, temperature, top_k, top_p, min_p
):
    logits = real_logits.to(dtype)
    scores = transformers.TemperatureLogitsWarper(temperature)(None, logits.double())
    for warper, value in [
        (transformers.TopKLogitsWarper, top_k or logits.shape[1]),
        (transformers.TopPLogitsWarper, top_p),
        (transformers.MinPLogitsWarper, min_p),
    ]:
        scores = warper(value)(None, scores)
    # The warpers may cut through a tie, which logitd keeps whole.
    lowest_kept = logits.masked_fill(scores.isinf(), torch.inf).amin(1, keepdim=True)
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    local = logitd.Local()
    tokens = local.sample(logits, n=1000, seed=0, offset=0, **options).tokens
    assert (logits.gather(1, tokens) >= lowest_kept).all()
    assert (tokens != logits.argmax(1, keepdim=True)).any()
    kept = local.filter(logits, values="original", **options).isfinite()
    assert torch.equal(kept, logits >= lowest_kept)


def test_100_generations_under_a_schema_validate(model, tokenizer, target):
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(
        tokenizer, vocab_size=model.config.vocab_size
    )
    grammar = xgrammar.GrammarCompiler(vocabulary).compile_json_schema(
        json.dumps(SCHEMA), any_whitespace=False
    )
    inputs = tokenizer(["A trip, in JSON:\n"] * 50, return_tensors="pt")
    texts = []
    for seed, sampler in enumerate([logitd.Local(), logitd.Client(target)]):
        ids = generate(model, sampler, **inputs, grammar=grammar, seed=seed, max_new_tokens=80)
        new_ids = ids[:, inputs.input_ids.shape[1] :]
        texts += tokenizer.batch_decode(new_ids, skip_special_tokens=True)
    for text in texts:
        jsonschema.validate(json.loads(text), SCHEMA)
    assert len(texts) == 100 and len(set(texts)) > 50


def test_a_grammar_for_one_row_leaves_the_others_free(model, tokenizer, inputs):
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
    grammar = xgrammar.GrammarCompiler(vocabulary).compile_regex("yes|no")
    options = {"seed": 3, "max_new_tokens": 6}
    free = generate(model, logitd.Local(), **inputs, **options)
    held = generate(model, logitd.Local(), **inputs, **options, grammar=[None, grammar, None])
    assert torch.equal(held[::2], free[::2])
    assert tokenizer.decode(held[1, -6:], skip_special_tokens=True) in ("yes", "no")


def test_examples(target):
    def output(name, *flags):
        script = ROOT / "client/examples" / name
        command = [sys.executable, script, f"--model={MODEL}", "--seed=1", *flags]
        return subprocess.check_output(command, text=True)

    assert len(output("stream_text.py", "--tokens=12", "Hello,").split()) > 3
    character = json.loads(output("json_schema.py", f"--target={target}"))
    assert character.keys() == {"name", "age", "role"}
