"""How the clients reach a server: credentials, round robin and retries."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from logitd.errors import InvalidArgumentError

# The service holds no state and the seed is fixed beforehand, so a retry gives the same reply.
# Watching health takes a replica out of the rotation as soon as it starts to stop.
# CANCELLED is what gRPC answers in the instant that a server closes.
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "healthCheckConfig": {"serviceName": ""},
    "methodConfig": [
        {
            "name": [{"service": "logitd.v1.SamplerService"}],
            "retryPolicy": {
                "maxAttempts": 5,
                "initialBackoff": "0.05s",
                "maxBackoff": "1s",
                "backoffMultiplier": 2,
                "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
            },
        }
    ],
}
_OPTIONS: list[tuple[str, Any]] = [
    # The server's limits bound each message; gRPC's own default would stop replies at 4 MiB.
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
    # By default gRPC retries no request over 256 KiB, which is less than one row.
    ("grpc.per_rpc_retry_buffer_size", 2**31 - 1),
    # By default a replica that is back may go unused for two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 5000),
]
# A connection of its own, and no buffer for retries, which the clients make as unary calls.
_STREAM_OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)]


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """Turns TLS on. The files are read when a client is made.

    `tls_ca` holds the authorities to trust, in place of the public ones. `tls_cert` and `tls_key`
    are this client's own, for mutual TLS. `tls_server_name` is the name to expect in the server's
    certificate, if the target's is not in it. `token_file` holds a bearer token.
    """

    tls_ca: str | os.PathLike[str] | None = None
    tls_cert: str | os.PathLike[str] | None = None
    tls_key: str | os.PathLike[str] | None = None
    tls_server_name: str | None = None
    token_file: str | os.PathLike[str] | None = None


def _read(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {path}: {error.strerror}") from None


def _read_pem(path: str | os.PathLike[str] | None) -> bytes | None:
    if path is None:
        return None
    if b"-----BEGIN " not in (text := _read(path)):
        raise InvalidArgumentError(f"{path} is not a PEM file")
    return re.sub(b"\r\n?", b"\n", text)  # TLS libraries take no lone CR for a line's end.


def _for_grpc(given: Credentials) -> grpc.ChannelCredentials:
    if (given.tls_cert is None) != (given.tls_key is None):
        raise InvalidArgumentError("tls_cert and tls_key go together")
    tls = grpc.ssl_channel_credentials(
        _read_pem(given.tls_ca), _read_pem(given.tls_key), _read_pem(given.tls_cert)
    )
    if given.token_file is None:
        return tls
    token = _read(given.token_file).strip()
    if not re.fullmatch(b"[!-~]+", token):
        raise InvalidArgumentError(
            f"{given.token_file} must hold one token of printable ASCII, "
            "with no space or byte-order mark"
        )
    bearer = grpc.access_token_call_credentials(token.decode())
    return grpc.composite_channel_credentials(tls, bearer)


class Dialer:
    """Opens channels to one target."""

    def __init__(self, target: str, credentials: Credentials | None) -> None:
        self._target = target
        self._credentials = None if credentials is None else _for_grpc(credentials)
        self._options = list(_OPTIONS)
        if credentials is not None and credentials.tls_server_name is not None:
            self._options.append(("grpc.ssl_target_name_override", credentials.tls_server_name))

    def open(self, api: Any, *, for_streams: bool = False) -> Any:
        """`api` is the module `grpc` or `grpc.aio`."""
        options = self._options + (_STREAM_OPTIONS if for_streams else [])
        if self._credentials is None:
            return api.insecure_channel(self._target, options)
        return api.secure_channel(self._target, self._credentials, options)
