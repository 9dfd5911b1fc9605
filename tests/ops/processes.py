"""Real logitd and logitctl processes, on loopback."""

import os
import re
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LOGITD = Path(os.environ.get("LOGITD_SERVER", ROOT / "build/bin/logitd")).resolve()
DEFAULTS = ["--device=cpu", "--listen=127.0.0.1:0", "--admin_listen=127.0.0.1:0"]


def run(*command):
    """With the errors in `stdout` too."""
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120
    )


def logitctl(*arguments):
    return run(LOGITD.with_name("logitctl"), *arguments)


class Server:
    def __init__(self, *flags):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("w") as output:
            self.process = subprocess.Popen(
                [LOGITD, *DEFAULTS, *flags],
                stderr=output,
                env=os.environ | {"TMPDIR": self._folder.name},  # For a killed server's socket.
            )
        deadline = time.monotonic() + 60
        while not (found := re.search(r'listening on ([^\s"]+)["\n]', self.log())):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log()
            time.sleep(0.02)
        self.address = found[1]

    def log(self):
        return self._log.read_text()

    def get(self, path):
        """The admin port's status code and body."""
        url = re.search(r'http://[^\s"]+', self.log())[0] + path
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(url, timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metrics(self):
        lines = [line for line in self.get("/metrics")[1].splitlines() if line[0] != "#"]
        return {name: float(value) for name, value in (line.split() for line in lines)}

    def memory(self, field="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) << 10

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()
