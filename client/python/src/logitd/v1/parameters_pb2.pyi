from logitd.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
LOGPROB_MODE_PROCESSED: LogprobMode
LOGPROB_MODE_RAW: LogprobMode
LOGPROB_MODE_UNSPECIFIED: LogprobMode
LOGPROB_MODE_UNTRUNCATED: LogprobMode
ORDER_DEFAULT: Order
ORDER_JOINT: Order
ORDER_MIN_P_FIRST: Order
ORDER_TEMPERATURE_LAST: Order
ORDER_UNSPECIFIED: Order

class Bitmask(_message.Message):
    __slots__ = ["index", "words"]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    index: _containers.RepeatedScalarFieldContainer[int]
    words: _tensor_pb2.Tensor
    def __init__(self, words: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., index: _Optional[_Iterable[int]] = ...) -> None: ...

class CounterParameter(_message.Message):
    __slots__ = ["present", "rows", "value"]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    present: _containers.RepeatedScalarFieldContainer[bool]
    rows: _containers.RepeatedScalarFieldContainer[int]
    value: int
    def __init__(self, value: _Optional[int] = ..., rows: _Optional[_Iterable[int]] = ..., present: _Optional[_Iterable[bool]] = ...) -> None: ...

class DetailOptions(_message.Message):
    __slots__ = ["entropy", "kept_cap", "logprob_mode", "logprob_token_ids", "logprobs"]
    ENTROPY_FIELD_NUMBER: _ClassVar[int]
    KEPT_CAP_FIELD_NUMBER: _ClassVar[int]
    LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    LOGPROB_MODE_FIELD_NUMBER: _ClassVar[int]
    LOGPROB_TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    entropy: FlagParameter
    kept_cap: IntegerParameter
    logprob_mode: LogprobModeParameter
    logprob_token_ids: IdLists
    logprobs: IntegerParameter
    def __init__(self, logprobs: _Optional[_Union[IntegerParameter, _Mapping]] = ..., logprob_mode: _Optional[_Union[LogprobModeParameter, _Mapping]] = ..., logprob_token_ids: _Optional[_Union[IdLists, _Mapping]] = ..., entropy: _Optional[_Union[FlagParameter, _Mapping]] = ..., kept_cap: _Optional[_Union[IntegerParameter, _Mapping]] = ...) -> None: ...

class FlagParameter(_message.Message):
    __slots__ = ["present", "rows", "value"]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    present: _containers.RepeatedScalarFieldContainer[bool]
    rows: _containers.RepeatedScalarFieldContainer[bool]
    value: bool
    def __init__(self, value: bool = ..., rows: _Optional[_Iterable[bool]] = ..., present: _Optional[_Iterable[bool]] = ...) -> None: ...

class IdLists(_message.Message):
    __slots__ = ["biases", "counts", "ids", "lengths", "present", "starts"]
    BIASES_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    biases: _tensor_pb2.Tensor
    counts: _tensor_pb2.Tensor
    ids: _tensor_pb2.Tensor
    lengths: _containers.RepeatedScalarFieldContainer[int]
    present: _containers.RepeatedScalarFieldContainer[bool]
    starts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., starts: _Optional[_Iterable[int]] = ..., lengths: _Optional[_Iterable[int]] = ..., present: _Optional[_Iterable[bool]] = ..., biases: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., counts: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class IntegerParameter(_message.Message):
    __slots__ = ["present", "rows", "value"]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    present: _containers.RepeatedScalarFieldContainer[bool]
    rows: _containers.RepeatedScalarFieldContainer[int]
    value: int
    def __init__(self, value: _Optional[int] = ..., rows: _Optional[_Iterable[int]] = ..., present: _Optional[_Iterable[bool]] = ...) -> None: ...

class LogprobModeParameter(_message.Message):
    __slots__ = ["rows", "value"]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedScalarFieldContainer[LogprobMode]
    value: LogprobMode
    def __init__(self, value: _Optional[_Union[LogprobMode, str]] = ..., rows: _Optional[_Iterable[_Union[LogprobMode, str]]] = ...) -> None: ...

class OrderParameter(_message.Message):
    __slots__ = ["rows", "value"]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedScalarFieldContainer[Order]
    value: Order
    def __init__(self, value: _Optional[_Union[Order, str]] = ..., rows: _Optional[_Iterable[_Union[Order, str]]] = ...) -> None: ...

class RealParameter(_message.Message):
    __slots__ = ["present", "rows", "value"]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    present: _containers.RepeatedScalarFieldContainer[bool]
    rows: _containers.RepeatedScalarFieldContainer[float]
    value: float
    def __init__(self, value: _Optional[float] = ..., rows: _Optional[_Iterable[float]] = ..., present: _Optional[_Iterable[bool]] = ...) -> None: ...

class Seeding(_message.Message):
    __slots__ = ["offset", "seed", "stream"]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    offset: CounterParameter
    seed: CounterParameter
    stream: CounterParameter
    def __init__(self, seed: _Optional[_Union[CounterParameter, _Mapping]] = ..., offset: _Optional[_Union[CounterParameter, _Mapping]] = ..., stream: _Optional[_Union[CounterParameter, _Mapping]] = ...) -> None: ...

class Shaping(_message.Message):
    __slots__ = ["allowed_token_ids", "banned_token_ids", "bitmask", "frequency_penalty", "logit_bias", "min_p", "order", "output_ids", "presence_penalty", "prompt_ids", "prompt_mask", "repetition_penalty", "row_allowed_token_ids", "row_banned_token_ids", "row_logit_bias", "temperature", "top_k", "top_p", "vocab_size"]
    ALLOWED_TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    BANNED_TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    BITMASK_FIELD_NUMBER: _ClassVar[int]
    FREQUENCY_PENALTY_FIELD_NUMBER: _ClassVar[int]
    LOGIT_BIAS_FIELD_NUMBER: _ClassVar[int]
    MIN_P_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_IDS_FIELD_NUMBER: _ClassVar[int]
    PRESENCE_PENALTY_FIELD_NUMBER: _ClassVar[int]
    PROMPT_IDS_FIELD_NUMBER: _ClassVar[int]
    PROMPT_MASK_FIELD_NUMBER: _ClassVar[int]
    REPETITION_PENALTY_FIELD_NUMBER: _ClassVar[int]
    ROW_ALLOWED_TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    ROW_BANNED_TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    ROW_LOGIT_BIAS_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    TOP_P_FIELD_NUMBER: _ClassVar[int]
    VOCAB_SIZE_FIELD_NUMBER: _ClassVar[int]
    allowed_token_ids: IdLists
    banned_token_ids: IdLists
    bitmask: Bitmask
    frequency_penalty: RealParameter
    logit_bias: IdLists
    min_p: RealParameter
    order: OrderParameter
    output_ids: IdLists
    presence_penalty: RealParameter
    prompt_ids: IdLists
    prompt_mask: Bitmask
    repetition_penalty: RealParameter
    row_allowed_token_ids: IdLists
    row_banned_token_ids: IdLists
    row_logit_bias: IdLists
    temperature: RealParameter
    top_k: IntegerParameter
    top_p: RealParameter
    vocab_size: int
    def __init__(self, vocab_size: _Optional[int] = ..., bitmask: _Optional[_Union[Bitmask, _Mapping]] = ..., temperature: _Optional[_Union[RealParameter, _Mapping]] = ..., top_k: _Optional[_Union[IntegerParameter, _Mapping]] = ..., top_p: _Optional[_Union[RealParameter, _Mapping]] = ..., min_p: _Optional[_Union[RealParameter, _Mapping]] = ..., order: _Optional[_Union[OrderParameter, _Mapping]] = ..., repetition_penalty: _Optional[_Union[RealParameter, _Mapping]] = ..., frequency_penalty: _Optional[_Union[RealParameter, _Mapping]] = ..., presence_penalty: _Optional[_Union[RealParameter, _Mapping]] = ..., allowed_token_ids: _Optional[_Union[IdLists, _Mapping]] = ..., row_allowed_token_ids: _Optional[_Union[IdLists, _Mapping]] = ..., banned_token_ids: _Optional[_Union[IdLists, _Mapping]] = ..., row_banned_token_ids: _Optional[_Union[IdLists, _Mapping]] = ..., logit_bias: _Optional[_Union[IdLists, _Mapping]] = ..., row_logit_bias: _Optional[_Union[IdLists, _Mapping]] = ..., prompt_ids: _Optional[_Union[IdLists, _Mapping]] = ..., prompt_mask: _Optional[_Union[Bitmask, _Mapping]] = ..., output_ids: _Optional[_Union[IdLists, _Mapping]] = ...) -> None: ...

class Order(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class LogprobMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
