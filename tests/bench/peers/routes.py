"""Every way in which the peers can answer a request. A cell times each, and the fastest counts.

A route is named after the peer that selects or draws. For a step that a peer lacks, it borrows
xgrammar's mask kernel and vLLM's penalty, min-p and logprob kernels. Temperatures are 0 or 1.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import packages as peers
import torch
from request import Request
from torch import Tensor

Route = Callable[[Request], object]
Step = Callable[[Request, Tensor], Tensor]
Finish = Callable[[Request, Tensor], object]

_SEED: dict[str, Any] = {"deterministic": False, "seed": 1, "offset": 0}
# Sorting whole rows takes tens of milliseconds beyond this many logits.
_MOST_SORTED = 10_000_000
# On wider rows PyTorch's softmax loses to FlashInfer's at every batch size.
_WIDEST_TORCH_SOFTMAX = 100_000
_TOP_K_SETTING = "FLASHINFER_TOPK_ALGO"
_DROPPED = float("-inf")


def _edited(r: Request) -> Tensor:
    """The logits after masks and penalties."""
    logits = r.logits
    if r.bitmask is not None:
        if r.logprobs >= 0:
            logits = logits.clone()
        masks, rows = r.bitmask
        peers.xgrammar_mask.apply_token_bitmask_inplace_triton(logits, masks, indices=rows)
    if r.has_penalties:
        peers.vllm_penalties.apply_penalties(logits, r.row_ids, r.zeros, r.zeros, *r.penalties)
    return logits


def _torch_softmax(logits: Tensor) -> Tensor:
    return torch.softmax(logits, -1, dtype=torch.float32)


def _flashinfer_softmax(logits: Tensor) -> Tensor:
    return peers.flashinfer_sampling.softmax(logits)


def _softmaxes(r: Request) -> dict[str, Callable[[Tensor], Tensor]]:
    narrow = {"torch_softmax": _torch_softmax} if r.vocabulary <= _WIDEST_TORCH_SOFTMAX else {}
    return {"softmax": _flashinfer_softmax, **narrow}


def _sorted_top_k(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    if _TOP_K_SETTING in os.environ:
        # When deterministic, the radix top-k sorts in its own kernel.
        return peers.flashinfer_top_k.top_k(logits, k, sorted=True, deterministic=True)
    values, ids = peers.flashinfer_top_k.top_k(logits, k)
    values, order = values.sort(descending=True)
    return values, ids.gather(1, order)


# Filters give logits with the dropped tokens at -inf.


def _cut_sorted(r: Request, values: Tensor) -> Tensor:
    if not r.has_p:
        return values
    probs = _torch_softmax(values)
    return values.masked_fill(probs.cumsum(-1) - probs >= r.p, _DROPPED)


def _torch_candidates(r: Request, logits: Tensor) -> tuple[Tensor, Tensor]:
    values, ids = logits.topk(r.k) if r.has_k else logits.sort(descending=True)
    return _cut_sorted(r, values), ids


def _torch_filter(r: Request, logits: Tensor) -> Tensor:
    values, ids = _torch_candidates(r, logits)
    return logits.fill_(_DROPPED).scatter_(1, ids, values)


def _flashinfer_scatter(r: Request, logits: Tensor) -> Tensor:
    values, ids = _sorted_top_k(logits, r.k)
    return logits.fill_(_DROPPED).scatter_(1, ids, _cut_sorted(r, values))


def _vllm_filter(r: Request, logits: Tensor) -> Tensor:
    if r.logprobs >= 0 or r.has_k or r.has_p:
        logits = logits.to(torch.float32, copy=r.logprobs >= 0 and logits is r.logits)
    if r.has_min_p:
        peers.vllm_min_p.apply_min_p(logits, r.row_ids, r.min_ps)
    if not (r.has_k or r.has_p):
        return logits
    return peers.vllm_filter.apply_top_k_top_p_triton(
        logits, r.ks if r.has_k else None, r.ps if r.has_p else None
    )


def _flashinfer_renorm(softmax: Callable[[Tensor], Tensor], r: Request, logits: Tensor) -> Tensor:
    """Gives probabilities, the only form in which FlashInfer applies top-p."""
    if r.has_k:
        logits = peers.flashinfer_sampling.top_k_mask_logits(logits, r.k)
    return peers.flashinfer_sampling.top_p_renorm_probs(softmax(logits), r.p)


def _torch_can_filter(r: Request) -> bool:
    return r.uniform and (r.has_k or not r.has_p or r.logits.numel() <= _MOST_SORTED)


def _filters(r: Request) -> dict[str, Step]:
    steps: dict[str, Step] = {"vllm/top_k_top_p": _vllm_filter}
    if r.has_k:
        steps["flashinfer/top_k+scatter"] = _flashinfer_scatter
    if _torch_can_filter(r):
        steps["torch/sort"] = _torch_filter
    return steps


def _renorms(r: Request) -> dict[str, Step]:
    return {
        f"flashinfer/{n}+renorm": partial(_flashinfer_renorm, s) for n, s in _softmaxes(r).items()
    }


# Draws give a token for each row.


def _race(probs: Tensor) -> Tensor:
    return probs.div_(torch.empty_like(probs).exponential_()).argmax(-1)


def _torch_draw(r: Request, logits: Tensor) -> Tensor:
    if r.greedy:
        return logits.argmax(-1)
    if r.has_k or r.has_p:
        values, ids = _torch_candidates(r, logits)
        return ids.gather(1, _race(_torch_softmax(values))[:, None])[:, 0]
    probs = _torch_softmax(logits)
    if r.has_min_p:
        probs.masked_fill_(probs < probs.amax(-1, keepdim=True) * r.min_p, 0)
    return _race(probs)


def _vllm_draw(r: Request, logits: Tensor) -> Tensor:
    if r.greedy:
        return peers.vllm_greedy.greedy_argmax(logits)
    return peers.vllm_gumbel.gumbel_sample(
        _vllm_filter(r, logits), r.row_ids, r.temperatures, r.seeds, r.seeds, False, False
    )


def _flashinfer_from_probs(
    softmax: Callable[[Tensor], Tensor], r: Request, logits: Tensor
) -> Tensor:
    sampling = peers.flashinfer_sampling
    if r.greedy:
        return logits.argmax(-1)
    if not r.uniform:
        peers.vllm_min_p.apply_min_p(logits, r.row_ids, r.min_ps)
    probs = softmax(logits)
    if not r.uniform or (r.has_k and r.has_p):
        k, p = (r.k, r.p) if r.uniform else (r.ks_with_greedy, r.ps)
        return sampling.top_k_top_p_sampling_from_probs(probs, k, p, None, "joint", **_SEED)
    if r.has_k:
        return sampling.top_k_sampling_from_probs(probs, r.k, **_SEED)
    if r.has_p:
        return sampling.top_p_sampling_from_probs(probs, r.p, **_SEED)
    if r.has_min_p:
        return sampling.min_p_sampling_from_probs(probs, r.min_p, **_SEED)
    return sampling.sampling_from_probs(probs, **_SEED)


def _flashinfer_from_logits(r: Request, logits: Tensor) -> Tensor:
    sampling = peers.flashinfer_sampling
    if r.has_k:
        return sampling.top_k_top_p_sampling_from_logits(logits, r.k, r.p, seed=1, offset=0)
    return sampling.sampling_from_logits(logits, **_SEED)


def _flashinfer_from_top_k(r: Request, logits: Tensor) -> Tensor:
    sampling = peers.flashinfer_sampling
    values, ids = peers.flashinfer_top_k.top_k(logits, 1 if r.greedy else r.k)
    if r.greedy:
        return ids[:, 0]
    if r.has_p:
        chosen = sampling.top_p_sampling_from_probs(_torch_softmax(values), r.p, **_SEED)
    else:
        chosen = sampling.sampling_from_logits(values, **_SEED)
    return ids.gather(1, chosen.long()[:, None])[:, 0]


def _flashinfer_cake(softmax: Callable[[Tensor], Tensor], r: Request, logits: Tensor) -> Tensor:
    return peers.flashinfer_cake.top_k_top_p_sampling_from_probs(
        softmax(logits), r.k, r.p, philox_seed=1, philox_offset=0
    )


def _draws(requests: list[Request]) -> dict[str, Step]:
    def always(test: Callable[[Request], bool]) -> bool:
        return all(r.uniform and test(r) for r in requests)

    steps: dict[str, Step] = {}
    if always(lambda r: r.has_k or r.greedy):
        steps["flashinfer/top_k+draw"] = _flashinfer_from_top_k
    for name, softmax in _softmaxes(requests[0]).items():
        if always(lambda r: r.has_k):
            steps[f"flashinfer/{name}+cake"] = partial(_flashinfer_cake, softmax)
        if not always(lambda r: r.greedy):
            steps[f"flashinfer/{name}+from_probs"] = partial(_flashinfer_from_probs, softmax)
    if always(lambda r: r.has_k or not (r.greedy or r.has_p or r.has_min_p)):
        steps["flashinfer/from_logits"] = _flashinfer_from_logits
    steps["vllm/draw"] = _vllm_draw
    if always(_torch_can_filter):
        steps["torch/draw"] = _torch_draw
    return steps


# What follows a draw. Logprobs are raw: the drawn token's, with its rank, and the top ones.


def _torch_logprobs(r: Request, tokens: Tensor) -> object:
    logprobs = torch.log_softmax(r.logits, -1, dtype=torch.float32)
    drawn = logprobs.gather(1, tokens[:, None])
    return drawn, (logprobs >= drawn).sum(-1), logprobs.topk(r.logprobs)


def _vllm_logprobs(r: Request, tokens: Tensor) -> object:
    return peers.vllm_logprob.compute_topk_scores(r.logits, r.logprobs, tokens)


def _top_k_and_vllm_logprobs(r: Request, tokens: Tensor) -> object:
    values, ids = _sorted_top_k(r.logits, r.logprobs)
    scores = peers.vllm_logprob.compute_topk_scores(r.logits, 0, tokens.long())
    return scores, ids, values + (scores.logprobs - r.logits.gather(1, scores.logprob_token_ids))


def _top_k_and_softmax(r: Request, tokens: Tensor) -> object:
    _, ids = _sorted_top_k(r.logits, r.logprobs)
    probs = _flashinfer_softmax(r.logits)
    drawn = probs.gather(1, tokens.long()[:, None])
    return drawn.log(), (probs >= drawn).sum(-1), ids, probs.gather(1, ids).log()


_LOGPROBS: dict[str, dict[str, Finish]] = {
    "flashinfer": {"+vllm_logprobs": _top_k_and_vllm_logprobs, "+logprobs": _top_k_and_softmax},
    "vllm": {"+logprobs": _vllm_logprobs},
    "torch": {"+logprobs": _torch_logprobs},
}


def _accepted(r: Request, tokens: Tensor) -> Tensor:
    """Without draft probabilities, a draft is accepted if it is the token drawn."""
    return (tokens.view(len(r.drafts), -1)[:, :-1] == r.drafts).cumprod(-1).sum(-1)


def _finishes(r: Request, peer: str) -> dict[str, Finish]:
    if r.logprobs >= 0:
        return _LOGPROBS[peer]
    return {"": _accepted if r.operation == "verify" else lambda _, tokens: tokens}


def _sample(draw: Step, finish: Finish, r: Request) -> object:
    return finish(r, draw(r, _edited(r)))


def _chain(target_probs: Step, r: Request) -> object:
    assert r.draft_probs is not None
    by_chain = (len(r.drafts), -1, r.vocabulary)
    return peers.flashinfer_sampling.chain_speculative_sampling(
        r.draft_probs.view(by_chain), r.drafts, target_probs(r, _edited(r)).view(by_chain), **_SEED
    )


def _filter(step: Step, r: Request) -> Tensor:
    return step(r, _edited(r))


def _softmax_after(step: Step, r: Request, logits: Tensor) -> Tensor:
    return _flashinfer_softmax(step(r, logits))


def _top_k_routes(in_order: bool) -> dict[str, Route]:
    routes: dict[str, Route] = {}
    if in_order:
        routes["flashinfer/top_k"] = lambda r: _sorted_top_k(r.logits, r.k)
    else:
        routes["flashinfer/top_k"] = lambda r: peers.flashinfer_top_k.top_k(r.logits, r.k)
        routes["flashinfer/ragged"] = lambda r: peers.flashinfer_top_k.top_k_ragged_transform(
            r.logits, r.zeros, r.lengths, r.k
        )
    routes["torch/topk"] = lambda r: r.logits.topk(r.k, sorted=in_order)
    return routes


def _routes(requests: list[Request]) -> dict[str, Route]:
    first = requests[0]
    if first.operation == "top_k":
        return _top_k_routes(bool(first.call["sorted"]))
    if first.operation == "filter":
        if not (first.has_k or first.has_p):
            return {"xgrammar/triton": _edited}
        return {
            name: partial(_filter, s) for name, s in (_filters(first) | _renorms(first)).items()
        }
    if first.draft_probs is not None:
        targets: dict[str, Step] = {
            name: partial(_softmax_after, step)
            for name, step in _filters(first).items()
            if not name.startswith("torch/")
        }
        return {
            f"{name}+chain": partial(_chain, s) for name, s in (targets | _renorms(first)).items()
        }
    return {
        name + suffix: partial(_sample, draw, finish)
        for name, draw in _draws(requests).items()
        for suffix, finish in _finishes(first, name.split("/")[0]).items()
    }


def _with_radix_top_k(route: Route, r: Request) -> object:
    os.environ[_TOP_K_SETTING] = "radix"
    try:
        return route(r)
    finally:
        del os.environ[_TOP_K_SETTING]


def routes_for(requests: list[Request]) -> dict[str, Route]:
    """Those that can answer all of a cell's requests, by "peer/route"."""
    routes = _routes(requests)
    # FlashInfer chooses between CUB's top-k and its own radix one, and not always the faster.
    return routes | {
        f"{name}+radix": partial(_with_radix_top_k, route)
        for name, route in routes.items()
        if name.startswith(("flashinfer/top_k", "flashinfer/ragged", "flashinfer/from_logits+"))
    }
