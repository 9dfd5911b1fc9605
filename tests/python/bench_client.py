"""Compares logitd.Client with bare grpcio, which is handed the same request as finished bytes.

Memory is the growth of a new process's peak resident size over one call, in copies of the logits.
"""

import concurrent.futures
import multiprocessing
import re
import statistics
import time
from pathlib import Path

import grpc
import numpy as np
from servers import running_server

import logitd
from logitd.v1 import sampler_pb2, sampler_pb2_grpc, tensor_pb2

ROWS, COLUMNS = 128, 128256


def message(logits):
    request = sampler_pb2.SampleRequest()
    request.logits.dtype = tensor_pb2.DATA_TYPE_F32
    request.logits.shape.extend(logits.shape)
    request.logits.raw = logits.tobytes()
    request.shaping.top_k.value = 1
    return request


def bare_grpcio(target, logits):
    method = grpc.insecure_channel(target).unary_unary("/logitd.v1.SamplerService/Sample")
    request = message(logits).SerializeToString()
    return lambda: method(request)


def generated_stub(target, logits):
    stub = sampler_pb2_grpc.SamplerServiceStub(grpc.insecure_channel(target))
    return lambda: stub.Sample(message(logits))


def client(target, logits):
    sampler = logitd.Client(target)
    return lambda: sampler.sample(logits, top_k=1)


def client_on_a_slice(target, logits):
    return client(target, np.stack([logits, logits], 1)[:, -1])


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(path, target):
    logits = np.random.default_rng(0).random((ROWS, COLUMNS), np.float32)
    call = path(target, logits)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = peak_bytes()
    call()
    copies = (peak_bytes() - before) / logits.nbytes
    times = []
    for _ in range(9):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return f"{path.__name__:20}{copies:5.2f} copies{statistics.median(times) * 1e3:8.0f} ms"


def main():
    print(f"{ROWS} x {COLUMNS} f32, greedy, loopback TCP")
    context = multiprocessing.get_context("spawn")
    with running_server() as target:
        for path in (bare_grpcio, client, client_on_a_slice, generated_stub):
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                print(pool.submit(measure, path, target).result())


if __name__ == "__main__":
    main()
