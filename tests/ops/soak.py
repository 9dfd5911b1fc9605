"""Overloads a server of its own on loopback, and fails on a wrong token, a crash or growing memory.

Good requests arrive at random, twice as fast as the server has just been answering them. Beside
them come cancelled calls, bad requests, and clients that are killed in the middle of their calls.
"""

import argparse
import asyncio
import collections
import multiprocessing
import random
import statistics
import sys
import time

import grpc
import numpy as np
from google.protobuf import text_format
from processes import Server

from logitd.v1 import sampler_pb2, tensor_pb2

MIB = 1 << 20
BUDGET = 512 * MIB
LIMITS = [f"--max_memory_bytes={BUDGET}", f"--max_message_bytes={32 * MIB}", "--max_queue=32"]
WINDOW_SECONDS = 2
SHAPINGS = ["", "top_p { value: 0.99 }", "top_k { value: 50 } top_p { value: 0.9 }"]


def make_requests(draws):
    """Many draws from a row cost the server far more than this client, so that it can overload."""
    rng = np.random.default_rng(1)
    for seed in range(24):
        request = text_format.Parse(
            f"shaping {{ {SHAPINGS[seed % 3]} }} seeding {{ seed {{ value: {seed} }} }} "
            f"n {{ value: {draws} }}",
            sampler_pb2.SampleRequest(),
        )
        logits = rng.standard_normal((1 << seed % 4, 128256)).astype(np.float16)
        request.logits.dtype = tensor_pb2.DATA_TYPE_F16
        request.logits.shape.extend(logits.shape)
        request.logits.raw = logits.tobytes()
        yield request.SerializeToString()


def sample_method(channel):
    return channel.unary_unary(
        "/logitd.v1.SamplerService/Sample",
        response_deserializer=lambda reply: sampler_pb2.SampleResponse.FromString(reply).token_ids,
    )


def call_until_killed(address, request, started):
    sample = sample_method(grpc.insecure_channel(address))
    while True:
        calls = [sample.future(request) for _ in range(8)]
        started.set()
        for call in calls:
            call.exception()


class Soak:
    def __init__(self, server, cases):
        self.server, self.cases = server, cases
        self.random = random.Random(1)
        self.counts = collections.Counter()
        self.faults = collections.Counter()
        self.memory = []

    async def call(self, sample, kind):
        request, tokens = self.random.choice(self.cases)
        allowed = {"OK", "RESOURCE_EXHAUSTED"}
        timeout = 120
        if kind == "bad":
            request = request[: self.random.randrange(len(request) // 2)]
            allowed = {"INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"}
        elif kind == "cancelled":
            timeout = self.random.uniform(0, 0.05)
            allowed |= {"DEADLINE_EXCEEDED", "CANCELLED"}
        try:
            outcome = "OK" if await sample(request, timeout=timeout) == tokens else "WRONG TOKEN"
        except grpc.RpcError as error:
            outcome = error.code().name
        self.counts[kind, outcome] += 1
        if outcome not in allowed:
            self.faults[kind, outcome] += 1

    async def offer(self, seconds):
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        channels = [
            grpc.aio.insecure_channel(self.server.address, own_connection) for _ in range(4)
        ]
        methods = [sample_method(channel) for channel in channels]
        calls = set()
        rate = 100.0
        for _ in range(max(1, seconds // WINDOW_SECONDS)):
            served = self.counts["good", "OK"]
            start = due = time.monotonic()
            while max(due, time.monotonic()) < start + WINDOW_SECONDS:
                due += self.random.expovariate(rate)
                await asyncio.sleep(due - time.monotonic())
                extras = [kind for kind in ("bad", "cancelled") if self.random.random() < 0.1]
                for kind in ["good", *extras]:
                    call = asyncio.create_task(self.call(self.random.choice(methods), kind))
                    calls.add(call)
                    call.add_done_callback(calls.discard)
            rate = max(10, 2 * (self.counts["good", "OK"] - served) / (time.monotonic() - start))
            self.memory.append(self.server.memory())
        await asyncio.gather(*calls)
        for channel in channels:
            await channel.close()

    def kill_a_client(self):
        context = multiprocessing.get_context("spawn")
        started = context.Event()
        arguments = (self.server.address, self.cases[3][0], started)
        client = context.Process(target=call_until_killed, args=arguments, daemon=True)
        client.start()
        assert started.wait(120)
        time.sleep(random.uniform(0, 0.1))
        client.kill()
        client.join()
        self.counts["client", "killed"] += 1

    async def run(self, seconds):
        offering = asyncio.create_task(self.offer(seconds))
        while not offering.done():
            await asyncio.to_thread(self.kill_a_client)
            await asyncio.wait([offering], timeout=5)
        await offering


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--draws", type=int, default=256, help="from each row; 1024 for a GPU")
    options = parser.parse_args()
    with Server() as idle, grpc.insecure_channel(idle.address) as channel:
        sample = sample_method(channel)
        cases = [(request, sample(request)) for request in make_requests(options.draws)]

    with Server(f"--device={options.device}", "--cpu_threads=1", "--lanes=2", *LIMITS) as server:
        before = server.memory()
        soak = Soak(server, cases)
        asyncio.run(soak.run(options.seconds))
        time.sleep(1)
        held = server.metrics()["logitd_admitted_bytes"]
        grown = server.memory("VmHWM") - before
        exit_code = server.stop()

    quarters = [statistics.median(part) / MIB for part in np.array_split(soak.memory, 4)]
    offered = sum(n for (kind, _), n in soak.counts.items() if kind == "good")
    load = offered / soak.counts["good", "OK"]
    for (kind, outcome), n in sorted(soak.counts.items()):
        print(f"{kind:10} {outcome:20} {n:8}")
    print(f"offered / served: {load:.2f}")
    print(f"resident MiB by quarter: {' '.join(f'{mib:.0f}' for mib in quarters)}")
    print(f"peak growth: {grown / MIB:.0f} of {BUDGET // MIB} MiB")
    checks = {
        f"wrong outcomes: {dict(soak.faults)}": not soak.faults,
        "the server was not overloaded: raise --draws": load >= 1.5,
        "memory passed the budget": grown <= BUDGET,
        "memory kept growing": quarters[3] <= 1.1 * quarters[1] + 8,
        f"{held} bytes are still admitted": held == 0,
        f"the exit code is {exit_code}": exit_code == 0,
    }
    sys.exit("; ".join(fault for fault, holds in checks.items() if not holds) or 0)


if __name__ == "__main__":
    main()
