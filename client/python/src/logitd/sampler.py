"""The four operations, as `Client` and `Local` offer them."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING, Any

from logitd._fields import Array
from logitd._operations import FILTER, SAMPLE, TOP_K, VERIFY, Operation

if TYPE_CHECKING:
    from typing import Self

    from typing_extensions import Unpack

    from logitd.options import (
        FilterOptions,
        IdLists,
        Integers,
        Params,
        SampleOptions,
        Scores,
        TopKOptions,
        VerifyOptions,
    )
    from logitd.results import Info, SampleResult, TopKResult, VerifyResult


class Sampler(abc.ABC):
    """Logits are [rows, columns], or one row. An option is one value, or one for each row.

    A row that fails raises `RowError`, unless errors="return". Threads may share a sampler.
    """

    def sample(
        self, logits: Scores, params: Params | None = None, **options: Unpack[SampleOptions]
    ) -> SampleResult:
        """Draws a token from each row. With `seed`, pass the decoding step as `offset`."""
        result: SampleResult = self._run(SAMPLE, logits, params, options)
        return result

    def filter(
        self, logits: Scores, params: Params | None = None, **options: Unpack[FilterOptions]
    ) -> Array:
        """Returns an array like `logits`, with -inf for each token that `sample` could not draw."""
        return self._run(FILTER, logits, params, options)

    def top_k(self, scores: Scores, k: Integers, **options: Unpack[TopKOptions]) -> TopKResult:
        """Finds the k highest scores among each row's first `lengths` columns."""
        result: TopKResult = self._run(TOP_K, scores, None, {"k": k, **options})
        return result

    def verify(
        self,
        logits: Scores,
        draft_ids: IdLists,
        params: Params | None = None,
        **options: Unpack[VerifyOptions],
    ) -> VerifyResult:
        """Checks chains of draft tokens. A chain of d drafts owns d + 1 rows of `logits`."""
        result: VerifyResult = self._run(
            VERIFY, logits, params, {"draft_ids": draft_ids, **options}
        )
        return result

    @abc.abstractmethod
    def info(self) -> Info:
        """The version, back end, devices and limits."""

    @abc.abstractmethod
    def close(self) -> None:
        """Releases the connection or the threads."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abc.abstractmethod
    def _run(self, operation: Operation, source: Any, params: Params | None, options: Any) -> Any:
        pass
