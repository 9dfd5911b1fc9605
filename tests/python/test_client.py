"""What only the remote clients do."""

import asyncio
import os
import shutil
import socket
import subprocess
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from servers import ROOT, BlockingAsyncClient, running_server

import logitd


def test_messages_past_grpcs_default_limit(client):
    logits = np.random.default_rng(0).normal(size=(9, 128256)).astype(np.float32)
    np.testing.assert_array_equal(client.filter(logits), logits)


@pytest.mark.parametrize("strided", [False, True])
def test_logits_are_copied_once(client, strided):
    logits = np.zeros((16, 2, 65536), np.float32)[:, -1]
    logits = logits if strided else logits.copy()
    client.sample(logits)
    tracemalloc.start()
    client.sample(logits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert logits.nbytes <= peak < 1.1 * logits.nbytes


def test_unreachable_and_silent_servers():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{listener.getsockname()[1]}"
        with (
            logitd.Client(target) as client,
            pytest.raises(logitd.RpcError, match=target) as caught,
        ):
            client.sample([0.0])
        assert caught.value.code == "UNAVAILABLE"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        target = f"127.0.0.1:{listener.getsockname()[1]}"
        with logitd.Client(target) as client, pytest.raises(logitd.RpcError) as caught:
            client.sample([0.0], timeout=0.1)
        assert caught.value.code == "DEADLINE_EXCEEDED"


def test_closed_client(target):
    client = logitd.Client(target)
    client.close()
    with pytest.raises(logitd.RpcError, match="closed"):
        client.sample([0.0])


@pytest.mark.parametrize("make", [logitd.Client, BlockingAsyncClient])
def test_frequent_calls_share_a_stream_that_outlives_errors(make, target, monkeypatch):
    monkeypatch.setattr(logitd._streams.Pool, "pays", lambda *_: True)
    monkeypatch.setattr(logitd._streams, "_LIFE", 600)
    monkeypatch.setattr(logitd._streams, "_LATENESS", 20)
    with make(target) as client:
        client.sample([0.0])
        pool = getattr(client, "_client", client)._streams
        (stream,) = pool._idle[0]
        with pytest.raises(logitd.InvalidArgumentError, match="top_p"):
            client.sample([0.0], top_p=2)
        assert [client.sample(row, top_k=1).tokens[0] for row in np.eye(5)] == list(range(5))
        assert pool._idle[0] == [stream]


@pytest.mark.parametrize("make", [logitd.Client, BlockingAsyncClient])
def test_calls_on_a_stream_meet_their_deadline_and_outlive_a_restart(make, tmp_path, monkeypatch):
    monkeypatch.setattr(logitd._streams.Pool, "pays", lambda *_: True)
    target = f"unix:{tmp_path}/socket"
    with make(target) as client:
        for _ in range(2):
            with running_server(f"--listen={target}"):
                assert client.sample([0.0, 1.0], top_k=1).tokens[0] == 1
                with pytest.raises(logitd.RpcError, match="DEADLINE_EXCEEDED"):
                    client.sample(np.zeros(10**6, np.float32), n=1024, timeout=0.005)
                assert client.sample([1.0, 0.0], top_k=1).tokens[0] == 0


def test_an_idle_streams_thread_ends_with_its_client(target):
    before = set(threading.enumerate())
    with logitd.Client(target) as client:
        for _ in range(20):
            client.sample([0.0])
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


def test_concurrent_async_calls(target):
    async def peaks():
        async with logitd.AsyncClient(target) as client:
            return await asyncio.gather(*(client.sample(row, top_k=1) for row in np.eye(20)))

    assert [result.tokens[0] for result in asyncio.run(peaks())] == list(range(20))


def test_async_client_made_outside_its_event_loops(target):
    client = logitd.AsyncClient(target)
    for peak in range(2):
        assert asyncio.run(client.sample(np.eye(2)[peak], top_k=1)).tokens[0] == peak
        spread = asyncio.run(client.sample(np.eye(40, 65536, peak, np.float32), top_k=1))
        assert spread.tokens.tolist() == list(range(peak, peak + 40))
        assert not any(client._streams._idle)


def test_go_example(target, tmp_path):
    """Builds against the distribution's Go libraries, so that nothing is downloaded."""
    libraries = Path("/usr/share/gocode")
    # Only the 1.5 package has wire.go; with 1.3, this gRPC cannot send current messages.
    needed = ["google.golang.org/grpc", "github.com/golang/protobuf/proto/wire.go"]
    if not shutil.which("go") or not all((libraries / "src" / path).exists() for path in needed):
        pytest.skip("needs golang-go golang-google-grpc-dev golang-github-golang-protobuf-1-5-dev")
    module = shutil.copytree(ROOT / "client/go", tmp_path / "src/logitd/client/go")
    environment = os.environ | {"GO111MODULE": "off", "GOPATH": f"{tmp_path}:{libraries}"}
    command = ["go", "run", "./example", f"-target={target}"]
    output = subprocess.check_output(command, cwd=module, env=environment, text=True)
    assert output == "row 0: token 42\nrow 1: ROW_STATUS_NAN\nrow 2: token 7\n"
