from logitd.v1 import parameters_pb2 as _parameters_pb2
from logitd.v1 import results_pb2 as _results_pb2
from logitd.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
FILTER_VALUES_ORIGINAL: FilterValues
FILTER_VALUES_PROCESSED: FilterValues
FILTER_VALUES_UNSPECIFIED: FilterValues

class Device(_message.Message):
    __slots__ = ["index", "lanes", "memory_bytes", "name"]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LANES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    index: int
    lanes: int
    memory_bytes: int
    name: str
    def __init__(self, index: _Optional[int] = ..., name: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., lanes: _Optional[int] = ...) -> None: ...

class FilterRequest(_message.Message):
    __slots__ = ["in_place", "logits", "shaping", "values"]
    IN_PLACE_FIELD_NUMBER: _ClassVar[int]
    LOGITS_FIELD_NUMBER: _ClassVar[int]
    SHAPING_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    in_place: bool
    logits: _tensor_pb2.Tensor
    shaping: _parameters_pb2.Shaping
    values: FilterValues
    def __init__(self, logits: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., shaping: _Optional[_Union[_parameters_pb2.Shaping, _Mapping]] = ..., values: _Optional[_Union[FilterValues, str]] = ..., in_place: bool = ...) -> None: ...

class FilterResponse(_message.Message):
    __slots__ = ["faults", "logits", "statuses"]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    LOGITS_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    faults: _containers.RepeatedCompositeFieldContainer[_results_pb2.RowFault]
    logits: _tensor_pb2.Tensor
    statuses: _containers.RepeatedScalarFieldContainer[_results_pb2.RowStatus]
    def __init__(self, logits: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., statuses: _Optional[_Iterable[_Union[_results_pb2.RowStatus, str]]] = ..., faults: _Optional[_Iterable[_Union[_results_pb2.RowFault, _Mapping]]] = ...) -> None: ...

class GetInfoRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetInfoResponse(_message.Message):
    __slots__ = ["backend", "devices", "limits", "region_socket", "totals", "version"]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    REGION_SOCKET_FIELD_NUMBER: _ClassVar[int]
    TOTALS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    backend: str
    devices: _containers.RepeatedCompositeFieldContainer[Device]
    limits: Limits
    region_socket: str
    totals: Totals
    version: str
    def __init__(self, version: _Optional[str] = ..., backend: _Optional[str] = ..., devices: _Optional[_Iterable[_Union[Device, _Mapping]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., region_socket: _Optional[str] = ..., totals: _Optional[_Union[Totals, _Mapping]] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ["max_columns", "max_drawn_logits", "max_draws", "max_list_ids", "max_message_bytes", "max_rows", "max_top_k", "max_top_logprobs"]
    MAX_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    MAX_DRAWN_LOGITS_FIELD_NUMBER: _ClassVar[int]
    MAX_DRAWS_FIELD_NUMBER: _ClassVar[int]
    MAX_LIST_IDS_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_ROWS_FIELD_NUMBER: _ClassVar[int]
    MAX_TOP_K_FIELD_NUMBER: _ClassVar[int]
    MAX_TOP_LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    max_columns: int
    max_drawn_logits: int
    max_draws: int
    max_list_ids: int
    max_message_bytes: int
    max_rows: int
    max_top_k: int
    max_top_logprobs: int
    def __init__(self, max_rows: _Optional[int] = ..., max_columns: _Optional[int] = ..., max_message_bytes: _Optional[int] = ..., max_draws: _Optional[int] = ..., max_top_logprobs: _Optional[int] = ..., max_top_k: _Optional[int] = ..., max_list_ids: _Optional[int] = ..., max_drawn_logits: _Optional[int] = ...) -> None: ...

class OpenRegionRequest(_message.Message):
    __slots__ = ["bytes", "gpu_uuid", "on_gpu"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    GPU_UUID_FIELD_NUMBER: _ClassVar[int]
    ON_GPU_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    gpu_uuid: bytes
    on_gpu: bool
    def __init__(self, bytes: _Optional[int] = ..., on_gpu: bool = ..., gpu_uuid: _Optional[bytes] = ...) -> None: ...

class OpenRegionResponse(_message.Message):
    __slots__ = ["bytes", "error", "gpu_uuid"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    GPU_UUID_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    error: StreamError
    gpu_uuid: bytes
    def __init__(self, error: _Optional[_Union[StreamError, _Mapping]] = ..., bytes: _Optional[int] = ..., gpu_uuid: _Optional[bytes] = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ["details", "logits", "n", "seeding", "shaping"]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    LOGITS_FIELD_NUMBER: _ClassVar[int]
    N_FIELD_NUMBER: _ClassVar[int]
    SEEDING_FIELD_NUMBER: _ClassVar[int]
    SHAPING_FIELD_NUMBER: _ClassVar[int]
    details: _parameters_pb2.DetailOptions
    logits: _tensor_pb2.Tensor
    n: _parameters_pb2.IntegerParameter
    seeding: _parameters_pb2.Seeding
    shaping: _parameters_pb2.Shaping
    def __init__(self, logits: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., shaping: _Optional[_Union[_parameters_pb2.Shaping, _Mapping]] = ..., seeding: _Optional[_Union[_parameters_pb2.Seeding, _Mapping]] = ..., n: _Optional[_Union[_parameters_pb2.IntegerParameter, _Mapping]] = ..., details: _Optional[_Union[_parameters_pb2.DetailOptions, _Mapping]] = ...) -> None: ...

class SampleResponse(_message.Message):
    __slots__ = ["details", "draws", "faults", "replay", "statuses", "token_ids"]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    DRAWS_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    details: _results_pb2.Details
    draws: int
    faults: _containers.RepeatedCompositeFieldContainer[_results_pb2.RowFault]
    replay: _results_pb2.Replay
    statuses: _containers.RepeatedScalarFieldContainer[_results_pb2.RowStatus]
    token_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, token_ids: _Optional[_Iterable[int]] = ..., draws: _Optional[int] = ..., statuses: _Optional[_Iterable[_Union[_results_pb2.RowStatus, str]]] = ..., faults: _Optional[_Iterable[_Union[_results_pb2.RowFault, _Mapping]]] = ..., replay: _Optional[_Union[_results_pb2.Replay, _Mapping]] = ..., details: _Optional[_Union[_results_pb2.Details, _Mapping]] = ...) -> None: ...

class StreamError(_message.Message):
    __slots__ = ["code", "message"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class StreamRequest(_message.Message):
    __slots__ = ["filter", "id", "sample", "top_k", "verify"]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    VERIFY_FIELD_NUMBER: _ClassVar[int]
    filter: FilterRequest
    id: int
    sample: SampleRequest
    top_k: TopKRequest
    verify: VerifyRequest
    def __init__(self, id: _Optional[int] = ..., sample: _Optional[_Union[SampleRequest, _Mapping]] = ..., filter: _Optional[_Union[FilterRequest, _Mapping]] = ..., top_k: _Optional[_Union[TopKRequest, _Mapping]] = ..., verify: _Optional[_Union[VerifyRequest, _Mapping]] = ...) -> None: ...

class StreamResponse(_message.Message):
    __slots__ = ["error", "filter", "id", "sample", "top_k", "verify"]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    VERIFY_FIELD_NUMBER: _ClassVar[int]
    error: StreamError
    filter: FilterResponse
    id: int
    sample: SampleResponse
    top_k: TopKResponse
    verify: VerifyResponse
    def __init__(self, id: _Optional[int] = ..., sample: _Optional[_Union[SampleResponse, _Mapping]] = ..., filter: _Optional[_Union[FilterResponse, _Mapping]] = ..., top_k: _Optional[_Union[TopKResponse, _Mapping]] = ..., verify: _Optional[_Union[VerifyResponse, _Mapping]] = ..., error: _Optional[_Union[StreamError, _Mapping]] = ...) -> None: ...

class TopKRequest(_message.Message):
    __slots__ = ["fill", "k", "lengths", "lowest_first", "repeats", "scores", "sorted", "threshold", "with_values"]
    FILL_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    LOWEST_FIRST_FIELD_NUMBER: _ClassVar[int]
    REPEATS_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    SORTED_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    WITH_VALUES_FIELD_NUMBER: _ClassVar[int]
    fill: int
    k: _parameters_pb2.IntegerParameter
    lengths: _containers.RepeatedScalarFieldContainer[int]
    lowest_first: bool
    repeats: _containers.RepeatedScalarFieldContainer[int]
    scores: _tensor_pb2.Tensor
    sorted: bool
    threshold: _parameters_pb2.RealParameter
    with_values: bool
    def __init__(self, scores: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., k: _Optional[_Union[_parameters_pb2.IntegerParameter, _Mapping]] = ..., lengths: _Optional[_Iterable[int]] = ..., repeats: _Optional[_Iterable[int]] = ..., threshold: _Optional[_Union[_parameters_pb2.RealParameter, _Mapping]] = ..., fill: _Optional[int] = ..., lowest_first: bool = ..., sorted: bool = ..., with_values: bool = ...) -> None: ...

class TopKResponse(_message.Message):
    __slots__ = ["faults", "indices", "statuses", "values"]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    faults: _containers.RepeatedCompositeFieldContainer[_results_pb2.RowFault]
    indices: _tensor_pb2.Tensor
    statuses: _containers.RepeatedScalarFieldContainer[_results_pb2.RowStatus]
    values: _tensor_pb2.Tensor
    def __init__(self, indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., statuses: _Optional[_Iterable[_Union[_results_pb2.RowStatus, str]]] = ..., faults: _Optional[_Iterable[_Union[_results_pb2.RowFault, _Mapping]]] = ...) -> None: ...

class Totals(_message.Message):
    __slots__ = ["calls", "copy_nanoseconds", "cpu_calls", "kernel_nanoseconds", "launches", "queue_nanoseconds"]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    COPY_NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    CPU_CALLS_FIELD_NUMBER: _ClassVar[int]
    KERNEL_NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    LAUNCHES_FIELD_NUMBER: _ClassVar[int]
    QUEUE_NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    calls: int
    copy_nanoseconds: int
    cpu_calls: int
    kernel_nanoseconds: int
    launches: int
    queue_nanoseconds: int
    def __init__(self, calls: _Optional[int] = ..., launches: _Optional[int] = ..., queue_nanoseconds: _Optional[int] = ..., copy_nanoseconds: _Optional[int] = ..., kernel_nanoseconds: _Optional[int] = ..., cpu_calls: _Optional[int] = ...) -> None: ...

class VerifyRequest(_message.Message):
    __slots__ = ["details", "draft_ids", "draft_probs", "logits", "seeding", "shaping"]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    DRAFT_IDS_FIELD_NUMBER: _ClassVar[int]
    DRAFT_PROBS_FIELD_NUMBER: _ClassVar[int]
    LOGITS_FIELD_NUMBER: _ClassVar[int]
    SEEDING_FIELD_NUMBER: _ClassVar[int]
    SHAPING_FIELD_NUMBER: _ClassVar[int]
    details: _parameters_pb2.DetailOptions
    draft_ids: _parameters_pb2.IdLists
    draft_probs: _tensor_pb2.Tensor
    logits: _tensor_pb2.Tensor
    seeding: _parameters_pb2.Seeding
    shaping: _parameters_pb2.Shaping
    def __init__(self, logits: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., draft_ids: _Optional[_Union[_parameters_pb2.IdLists, _Mapping]] = ..., draft_probs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., shaping: _Optional[_Union[_parameters_pb2.Shaping, _Mapping]] = ..., seeding: _Optional[_Union[_parameters_pb2.Seeding, _Mapping]] = ..., details: _Optional[_Union[_parameters_pb2.DetailOptions, _Mapping]] = ...) -> None: ...

class VerifyResponse(_message.Message):
    __slots__ = ["accepted", "details", "faults", "replay", "statuses", "token_ids", "width"]
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    accepted: _containers.RepeatedScalarFieldContainer[int]
    details: _results_pb2.Details
    faults: _containers.RepeatedCompositeFieldContainer[_results_pb2.RowFault]
    replay: _results_pb2.Replay
    statuses: _containers.RepeatedScalarFieldContainer[_results_pb2.RowStatus]
    token_ids: _containers.RepeatedScalarFieldContainer[int]
    width: int
    def __init__(self, token_ids: _Optional[_Iterable[int]] = ..., width: _Optional[int] = ..., accepted: _Optional[_Iterable[int]] = ..., statuses: _Optional[_Iterable[_Union[_results_pb2.RowStatus, str]]] = ..., faults: _Optional[_Iterable[_Union[_results_pb2.RowFault, _Mapping]]] = ..., replay: _Optional[_Union[_results_pb2.Replay, _Mapping]] = ..., details: _Optional[_Union[_results_pb2.Details, _Mapping]] = ...) -> None: ...

class FilterValues(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
