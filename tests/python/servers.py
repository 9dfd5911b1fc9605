"""A logitd server for tests, and AsyncClient behind blocking methods."""

import asyncio
import contextlib
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import logitd

ROOT = Path(__file__).resolve().parents[2]


@contextlib.contextmanager
def running_server(*flags):
    """Yields the address of a new server: $LOGITD_SERVER, or the one that ./run build leaves."""
    binary = os.environ.get("LOGITD_SERVER", ROOT / "build/bin/logitd")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        with log.open("w") as output:
            command = [binary, "--listen=127.0.0.1:0", "--admin_listen=", "--device=cpu", *flags]
            server = subprocess.Popen(
                command, stdout=output, stderr=output, env=os.environ | {"TMPDIR": folder}
            )
        try:
            deadline = time.monotonic() + 60
            while not (found := re.search(r"listening on (\S+)\n", log.read_text())):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.02)
            yield found[1]
        finally:
            server.kill()
            server.wait()


class BlockingAsyncClient:
    def __init__(self, target):
        self._loop = asyncio.new_event_loop()
        self._client = self._loop.run_until_complete(logitd.AsyncClient(target).__aenter__())

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *args, **kwargs: self._loop.run_until_complete(method(*args, **kwargs))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
        self._loop.close()
