"""Seeded calls that use every option in every form, for comparing one path with another."""

import dataclasses

import numpy as np

import logitd

OPERATIONS = ["sample", "filter", "top_k", "verify"]
ORDERS = ["default", "min_p_first", "joint", "temperature_last"]


class Case:
    def __init__(self, operation, seed, rows=11, columns=301):
        self.operation = operation
        self._rng = rng = np.random.default_rng([seed, OPERATIONS.index(operation)])
        self._rows, self._columns = rows, columns
        self.options = {"errors": "return"}
        positions = rows
        if operation == "verify":
            drafts = [self._ids(3) for _ in range(rows)]
            positions += sum(map(len, drafts))
        dtype = [np.float32, np.float16][seed % 2]
        self.logits = (rng.normal(size=(positions, columns + 3)) * 3).astype(dtype)[:, 1:-2]
        self.logits[rng.integers(positions), 0] = np.nan
        if operation == "top_k":
            self._add_top_k()
            return
        self._add_shaping(positions)
        if operation == "filter":
            self.options["values"] = self._pick("original", "processed")
            return
        self._add_drawing()
        if operation == "sample":
            self._maybe("n", 1, 3, 4)
            self.options["failed_token"] = self._pick(-1, 0)
            return
        row = 0
        for chain in drafts:  # Likely drafts, so that some are accepted.
            self.logits[np.arange(len(chain)) + row, chain] += 12
            row += len(chain) + 1
        self.options["draft_ids"] = drafts
        if seed % 3 == 0:
            self.options["draft_probs"] = rng.dirichlet(np.ones(columns), positions - rows)

    def run(self, sampler, convert=lambda array: array):
        """The result's arrays by name. `convert` is applied to every array of the call."""

        def converted(value):
            if isinstance(value, logitd.TokenLists):
                return logitd.TokenLists(**{k: converted(v) for k, v in vars(value).items()})
            return convert(value) if isinstance(value, np.ndarray) else value

        options = {name: converted(value) for name, value in self.options.items()}
        return arrays_of(getattr(sampler, self.operation)(convert(self.logits), **options))

    def _pick(self, *values):
        return values[self._rng.integers(len(values))]

    def _ids(self, most):
        return self._rng.permutation(self._columns - 9)[: self._rng.integers(most + 1)].tolist()

    def _maybe(self, name, *values):
        """Leaves an option out, or gives it for the request, or for each row in some form."""
        rows = [self._pick(*values) for _ in range(self._rows)]
        forms = [None, None, rows[0], rows[:1], rows, [self._pick(v, None) for v in rows]]
        if not isinstance(rows[0], str):
            forms.append(np.array(rows))
        self.options[name] = self._pick(*forms)

    def _maybe_lists(self, name, most):
        rng, rows = self._rng, self._rows
        lists = [self._ids(most) for _ in range(rows)]
        matrix = rng.integers(self._columns - 9, size=(rows, most + 2))[:, :most]
        lengths = rng.integers(most + 1, size=rows)
        pool = rng.integers(self._columns - 9, size=most * 30, dtype=np.int32)
        self.options[name] = self._pick(
            *[None] * 5,
            lists[0],
            lists[:1],
            lists,
            [self._pick(np.array(ids, np.int32), None) for ids in lists],
            matrix,
            matrix[:1],
            logitd.TokenLists(matrix, lengths),
            logitd.TokenLists(pool, lengths, rng.integers(most * 29, size=rows)),
            logitd.TokenLists(pool[: lengths.sum()], lengths),
        )

    def _words(self, masks):
        return self._rng.integers(-(2**31), 2**31, (masks, (self._columns + 31) // 32), np.int32)

    def _add_shaping(self, positions):
        self._maybe("temperature", 0.0, 0.7, 1.5)
        self._maybe("top_k", 0, 5, 40)
        self._maybe("top_p", 0.5, 0.9, 1.0)
        self._maybe("min_p", 0.0, 0.05)
        self._maybe("order", *ORDERS)
        self._maybe("repetition_penalty", 1.0, 1.3)
        self._maybe("frequency_penalty", 0.0, 0.4)
        self._maybe("presence_penalty", -0.2, 0.6)
        self._maybe_lists("allowed_token_ids", 200)
        for name in ("banned_token_ids", "prompt_ids", "output_ids"):
            self._maybe_lists(name, 40)
        biases = [{token: token % 7 - 3.0 for token in self._ids(9)} for _ in range(self._rows)]
        self.options["logit_bias"] = self._pick(None, biases[0], [None, *biases[1:]])
        self.options["vocab_size"] = self._pick(None, self._columns - 9)
        self.options["prompt_mask"] = self._pick(None, self._words(1), self._words(self._rows))
        self.options |= self._pick(
            {},
            {"bitmask": self._words(1)[0]},
            {"bitmask": self._words(positions)},
            {"bitmask": [self._pick(mask, None) for mask in self._words(positions)]},
            {"bitmask": self._words(50), "mask_index": self._rng.integers(-1, 50, positions)},
        )

    def _add_drawing(self):
        self.options["seed"] = self._pick(2**64 - 5, [7], self._rng.integers(99, size=self._rows))
        self.options["offset"] = self._pick(3, np.array(4), list(range(self._rows)))
        self._maybe("stream", -2, 9)
        self._maybe("logprobs", 0, 2, 5)
        self._maybe("logprob_mode", "raw", "untruncated", "processed")
        self._maybe_lists("logprob_token_ids", 4)
        self._maybe("entropy", False, True)
        self._maybe("kept_cap", 0, 8, 10**6)

    def _add_top_k(self):
        rng, rows = self._rng, self._rows
        self.options["k"] = self._pick(0, 17, 400, rng.integers(30, size=rows))
        self._maybe("threshold", -1.0, 4.0)
        self.options |= self._pick(
            {},
            {"lengths": 20},
            {"lengths": rng.integers(-1, self._columns, rows)},
            {"lengths": np.array([9, 250, 0, 77]), "repeats": np.array([2, rows - 3, 1, 0])},
        )
        self.options["fill"] = self._pick(-1, -7)
        self.options["lowest_first"] = self._pick(False, True)
        self.options["values"] = self._pick(False, True)


def arrays_of(result):
    if not dataclasses.is_dataclass(result):
        return {"logits": result}
    return {k: v for k, v in vars(result).items() if v is not None and not k.startswith("_")}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in actual.items():
        array = array if isinstance(array, np.ndarray) else array.numpy(force=True)
        np.testing.assert_array_equal(array, expected[name], err_msg=name, strict=True)
