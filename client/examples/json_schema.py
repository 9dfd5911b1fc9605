"""Has a model answer in JSON that an xgrammar bitmask holds to a schema."""

import argparse
import json

import xgrammar
from transformers import AutoModelForCausalLM, AutoTokenizer

import logitd
from logitd.transformers import generate

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "pattern": "^[A-Z][a-z]{2,11}$"},
        "age": {"type": "integer", "minimum": 1, "maximum": 99},
        "role": {"enum": ["knight", "wizard", "thief"]},
    },
    "required": ["name", "age", "role"],
    "additionalProperties": False,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--target", help="a logitd server; without one, samples in this process")
    parser.add_argument("--seed", type=int)
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model)
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(
        tokenizer, vocab_size=model.config.vocab_size
    )
    grammar = xgrammar.GrammarCompiler(vocabulary).compile_json_schema(
        json.dumps(SCHEMA), any_whitespace=False
    )
    inputs = tokenizer("A character for a fantasy game, in JSON:\n", return_tensors="pt")
    with logitd.Client(args.target) if args.target else logitd.Local() as sampler:
        ids = generate(
            model, sampler, **inputs, grammar=grammar, max_new_tokens=80, top_p=0.95, seed=args.seed
        )
    print(tokenizer.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))


if __name__ == "__main__":
    main()
