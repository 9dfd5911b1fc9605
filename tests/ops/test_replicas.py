import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from processes import Server

import logitd

SERVED = 'logitd_requests_total{code="OK",operation="sample"}'


def test_restarts_and_a_kill_lose_no_call_and_change_no_token():
    flat = np.zeros(128256, np.float32)
    done = threading.Event()
    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(Server()) for _ in range(3)]
        target = "ipv4:" + ",".join(replica.address for replica in replicas)
        client = stack.enter_context(logitd.Client(target))
        tokens = [client.sample(flat, seed=1, offset=step).tokens[0] for step in range(16)]

        def keep_calling():
            while not done.is_set():
                for step, token in enumerate(tokens):
                    assert client.sample(flat, seed=1, offset=step).tokens[0] == token

        def await_calls(replica):
            goal = replica.metrics()[SERVED] + 20
            deadline = time.monotonic() + 60
            while replica.metrics()[SERVED] < goal and not any(c.done() for c in callers):
                assert time.monotonic() < deadline
                time.sleep(0.05)

        pool = stack.enter_context(ThreadPoolExecutor(4))
        stack.callback(done.set)
        callers = [pool.submit(keep_calling) for _ in range(4)]
        for i, replica in enumerate(replicas):
            assert replica.stop() == 0
            replicas[i] = stack.enter_context(Server(f"--listen={replica.address}"))
            await_calls(replicas[i])
        replicas[0].process.kill()
        await_calls(replicas[1])
        done.set()
        for caller in callers:
            caller.result()
