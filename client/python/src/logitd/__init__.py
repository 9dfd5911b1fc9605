"""Exact, seeded sampling of LLM logits: on a server (`Client`) or in process (`Local`)."""

from logitd.channel import Credentials
from logitd.client import AsyncClient, Client
from logitd.errors import Error, InvalidArgumentError, NotBuiltError, RowError, RpcError
from logitd.local import Local
from logitd.options import Params, TokenLists
from logitd.results import Info, SampleResult, Status, TopKResult, VerifyResult
from logitd.sampler import Sampler

__all__ = [
    "AsyncClient",
    "Client",
    "Credentials",
    "Error",
    "Info",
    "InvalidArgumentError",
    "Local",
    "NotBuiltError",
    "Params",
    "RowError",
    "RpcError",
    "SampleResult",
    "Sampler",
    "Status",
    "TokenLists",
    "TopKResult",
    "VerifyResult",
]
