import json
import re
import time

import grpc
import numpy as np
import pytest
from processes import DEFAULTS, LOGITD, ROOT, Server, run

import logitd


def test_metrics_count_requests_rows_and_stages():
    with Server() as server, logitd.Client(server.address) as client:
        client.sample(np.array([[0, 1], [np.nan, 1], [-np.inf, -np.inf]]), errors="return")
        client.top_k(np.eye(2), 1)
        metrics = server.metrics()
    assert {name: n for name, n in metrics.items() if "_total" in name and n} == {
        'logitd_requests_total{code="OK",operation="sample"}': 1,
        'logitd_requests_total{code="OK",operation="top_k"}': 1,
        'logitd_rows_total{status="ok"}': 3,
        'logitd_rows_total{status="nan"}': 1,
        'logitd_rows_total{status="empty"}': 1,
    }
    for stage in ("queue", "copy", "kernel"):
        assert metrics[f"logitd_{stage}_seconds_count"] == 2
    assert metrics["logitd_kernel_seconds_sum"] > 0


def test_nothing_of_a_call_reaches_the_log():
    with Server() as server, grpc.insecure_channel(server.address) as channel:
        at_start = server.log()
        with logitd.Client(server.address) as client:
            client.sample(np.array([[0, 1], [np.nan, 1]]), prompt_ids=[[1], [77]], errors="return")
        with pytest.raises(grpc.RpcError, match="does not parse"):
            channel.unary_unary("/logitd.v1.SamplerService/Sample")(b"a caller's text")
        assert server.log() == at_start


def test_the_dashboard_and_alerts_use_metrics_that_exist():
    with Server() as server:
        exported = {name.split("{")[0] for name in server.metrics()}
    for file in ("dashboard.json", "alerts.yaml"):
        used = set(re.findall(r"logitd_\w+", (ROOT / "deploy" / file).read_text()))
        assert used and used <= exported


def test_probes_follow_a_stop():
    with Server() as server, grpc.insecure_channel(server.address) as channel:
        assert [server.get(path)[0] for path in ("/livez", "/readyz", "/")] == [200, 200, 404]
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        next(watch)  # With this call open, the stop takes a second.
        server.process.terminate()
        while (code := server.get("/readyz")[0]) == 200:
            time.sleep(0.01)
        assert (code, server.get("/livez")[0]) == (503, 200)
        assert server.process.wait(60) == 0


def test_an_admin_port_in_use_is_an_error():
    with Server() as server:
        taken = re.search(r"http://(\S+)", server.log())[1]
        second = run(LOGITD, *DEFAULTS, f"--admin_listen={taken}")
    assert second.returncode == 1 and f"--admin_listen={taken}: it is in use" in second.stdout


@pytest.mark.parametrize("flag", ['--device=a"b\\\n%v', "--listen=unix:/no/such/folder/socket"])
def test_every_line_is_json_on_request(flag):
    output = run(LOGITD, *DEFAULTS, "--admin_listen=", "--log_json", flag).stdout
    lines = [json.loads(line) for line in output.splitlines()]
    assert lines[-1]["level"] == "error"
    assert flag.split("=")[1] in lines[-1]["message"]
