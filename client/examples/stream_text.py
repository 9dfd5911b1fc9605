"""Prints a model's continuation of a prompt as logitd samples it."""

import argparse

from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import logitd
from logitd.transformers import generate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Once upon a time, in a town by the sea,")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--target", help="a logitd server; without one, samples in this process")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--tokens", type=int, default=60)
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model)
    with logitd.Client(args.target) if args.target else logitd.Local() as sampler:
        generate(
            model,
            sampler,
            **tokenizer(args.prompt, return_tensors="pt"),
            max_new_tokens=args.tokens,
            streamer=TextStreamer(tokenizer, skip_special_tokens=True),
            temperature=0.8,
            top_p=0.9,
            repetition_penalty=1.1,
            seed=args.seed,
        )


if __name__ == "__main__":
    main()
