"""Which cells a run measures. tests/bench/inputs defines the modes and the kinds of row."""

import random
from dataclasses import dataclass
from typing import Any

# Parameters and times, as in the JSON.
Cell = dict[str, Any]
LIBRARY = "lib/liblogitd_gpu_bench_library.so"

# Sampling that truncates the distribution: the modes of the geometric mean.
FILTERED_MODES = ("k_p", "p", "min_p", "k1000", "mixed")
TOP_K_MODES = ("top_k", "top_k_unsorted")
MODES = (
    *("greedy", "temperature", *FILTERED_MODES, "logprobs"),
    *("filter", "filter_p", "filter_mask", *TOP_K_MODES, "verify", "verify_probs"),
)
# Timed against flat rows, not against peers.
HOSTILE_KINDS = ("equal", "ascending")
BATCH_SIZES = (1, 8, 64, 256, 1024)
VOCABULARIES = (32_000, 50_257, 128_256, 151_936, 262_144)
MAIN_VOCABULARY = 128_256
HPC_OPS_VOCABULARY = 120_832


@dataclass(frozen=True)
class Sweep:
    kind: str
    dtype: str
    vocabulary: int
    rows: tuple[int, ...]
    modes: tuple[str, ...] = MODES


def default_sweeps(seed: int) -> list[Sweep]:
    few = (1, 64, 1024)
    sweeps = [
        Sweep("zipf", "bf16", MAIN_VOCABULARY, BATCH_SIZES),
        Sweep("zipf", "f32", MAIN_VOCABULARY, few),
        Sweep("zipf", "f16", MAIN_VOCABULARY, (64,)),
        Sweep("zipf", "bf16", HPC_OPS_VOCABULARY, BATCH_SIZES, ("temperature",)),
        *(Sweep(kind, "bf16", MAIN_VOCABULARY, few) for kind in ("flat", *HOSTILE_KINDS, "masked")),
        Sweep("real", "bf16", max(VOCABULARIES), (1, 64, 256)),
        Sweep("zipf", "bf16", 32_000, (8, 1024)),
        Sweep("zipf", "bf16", 50_257, (1, 256)),
        Sweep("flat", "f32", 50_257, (64,)),
        Sweep("zipf", "bf16", 151_936, (8, 256)),
        Sweep("real", "f16", 151_936, (8,)),
        Sweep("zipf", "bf16", 262_144, (1, 64)),
        Sweep("masked", "f32", 262_144, (8,)),
        # The shapes of sparse attention's top-k.
        Sweep("flat", "f32", 4_229, (53,), TOP_K_MODES),
        Sweep("flat", "f32", 16_384, (2048,), TOP_K_MODES),
        Sweep("flat", "f32", 32_768, (64,), TOP_K_MODES),
        Sweep("flat", "f32", 131_072, (1, 64), TOP_K_MODES),
    ]
    draw = random.Random(seed)
    for kind in ("zipf", "flat", "masked"):
        vocabulary = draw.randint(min(VOCABULARIES), max(VOCABULARIES))
        rows = round(max(BATCH_SIZES) ** draw.random())
        sweeps.append(Sweep(kind, draw.choice(("bf16", "f32")), vocabulary, (rows,)))
    return sweeps
