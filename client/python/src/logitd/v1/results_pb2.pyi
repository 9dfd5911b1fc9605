from logitd.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
ROW_STATUS_EMPTY: RowStatus
ROW_STATUS_INVALID: RowStatus
ROW_STATUS_NAN: RowStatus
ROW_STATUS_OK: RowStatus
ROW_STATUS_UNSPECIFIED: RowStatus

class Details(_message.Message):
    __slots__ = ["entropies", "kept_ids", "kept_overflows", "kept_sizes", "named_logprobs", "ranks", "token_logprobs", "top_ids", "top_logprobs"]
    ENTROPIES_FIELD_NUMBER: _ClassVar[int]
    KEPT_IDS_FIELD_NUMBER: _ClassVar[int]
    KEPT_OVERFLOWS_FIELD_NUMBER: _ClassVar[int]
    KEPT_SIZES_FIELD_NUMBER: _ClassVar[int]
    NAMED_LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    TOP_IDS_FIELD_NUMBER: _ClassVar[int]
    TOP_LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    entropies: _tensor_pb2.Tensor
    kept_ids: _tensor_pb2.Tensor
    kept_overflows: _containers.RepeatedScalarFieldContainer[bool]
    kept_sizes: _tensor_pb2.Tensor
    named_logprobs: _tensor_pb2.Tensor
    ranks: _tensor_pb2.Tensor
    token_logprobs: _tensor_pb2.Tensor
    top_ids: _tensor_pb2.Tensor
    top_logprobs: _tensor_pb2.Tensor
    def __init__(self, token_logprobs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., ranks: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., top_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., top_logprobs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., named_logprobs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., entropies: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., kept_sizes: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., kept_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., kept_overflows: _Optional[_Iterable[bool]] = ...) -> None: ...

class Replay(_message.Message):
    __slots__ = ["offsets", "seeds", "streams"]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    offsets: _containers.RepeatedScalarFieldContainer[int]
    seeds: _containers.RepeatedScalarFieldContainer[int]
    streams: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, seeds: _Optional[_Iterable[int]] = ..., offsets: _Optional[_Iterable[int]] = ..., streams: _Optional[_Iterable[int]] = ...) -> None: ...

class RowFault(_message.Message):
    __slots__ = ["message", "row"]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    ROW_FIELD_NUMBER: _ClassVar[int]
    message: str
    row: int
    def __init__(self, row: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class RowStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
