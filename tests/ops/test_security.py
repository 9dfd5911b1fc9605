"""TLS, mutual TLS and the bearer token, from every client."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from processes import DEFAULTS, LOGITD, ROOT, Server, logitctl, run

import logitd

TOKEN = "a-token-for-this-test"
PEM_SUFFIXES = (".crt", ".key")
SERVER_TLS = {"tls_cert": "server.crt", "tls_key": "server.key"}
RIGHT = {
    "tls_ca": "server.crt",
    "tls_cert": "client.crt",
    "tls_key": "client.key",
    "tls_server_name": "logitd.test",
    "token_file": "token",
}


@pytest.fixture(scope="module", autouse=True)
def files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("secrets"))
        for name in ("server", "client", "stranger"):
            command = (
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 "
                f"-subj /CN={name} -addext subjectAltName=DNS:logitd.test "
                f"-keyout {name}.key -out {name}.crt"
            )
            subprocess.run(command.split(), check=True, capture_output=True)
        lock = "openssl pkey -in server.key -aes128 -passout pass:secret -out locked.key"
        subprocess.run(lock.split(), check=True)
        Path("token").write_text(TOKEN + "\r\n")
        Path("short").write_text(TOKEN[:-1])
        Path("marked").write_text(TOKEN, encoding="utf-8-sig")
        Path("empty").write_text("\n")
        yield


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items() if value is not None]


@pytest.fixture(scope="module")
def server():
    with Server(*flags(SERVER_TLS), "--tls_client_ca=client.crt", "--token_file=token") as running:
        yield running
        assert TOKEN[:-1] not in running.log()


def by_python(address, settings):
    credentials = logitd.Credentials(**settings) if settings else None
    try:
        with logitd.Client(address, credentials=credentials) as client:
            return client.sample(np.eye(2), top_k=1).tokens.tolist() == [0, 1] and "ok"
    except logitd.RpcError as error:
        return f"failed: {error}"


def by_logitctl(address, settings):
    smoke = logitctl("smoke", f"--target={address}", *flags(settings))
    return "ok" if smoke.returncode == 0 else f"failed: {smoke.stdout}"


@pytest.fixture(scope="module")
def by_go(tmp_path_factory):
    libraries = Path("/usr/share/gocode")
    if not (libraries / "src/github.com/golang/protobuf/proto/wire.go").exists():
        pytest.skip("needs the Go packages that ./run test installs")
    folder = tmp_path_factory.mktemp("go")
    module = shutil.copytree(ROOT / "client/go", folder / "src/logitd/client/go")
    environment = os.environ | {"GO111MODULE": "off", "GOPATH": f"{folder}:{libraries}"}
    program = folder / "example"
    subprocess.check_call(["go", "build", "-o", program, "./example"], cwd=module, env=environment)

    def call(address, settings):
        output = run(program, f"--target={address}", *flags(settings)).stdout
        return "ok" if "row 0: token 42" in output else f"failed: {output}"

    return call


@pytest.fixture(params=["python", "logitctl", "go"])
def call(request):
    if request.param == "go":
        return request.getfixturevalue("by_go")
    return by_python if request.param == "python" else by_logitctl


def test_the_right_credentials_are_served(server, call):
    assert call(server.address, RIGHT) == "ok"


@pytest.mark.parametrize("client", [by_python, by_logitctl])
@pytest.mark.parametrize("line_end", [b"\r", b"\r\n"])
def test_pem_files_may_have_any_line_end(tmp_path, client, line_end):
    def rewritten(settings):
        paths = {flag: Path(name) for flag, name in settings.items() if name.endswith(PEM_SUFFIXES)}
        for path in paths.values():
            (tmp_path / path).write_bytes(path.read_bytes().replace(b"\n", line_end))
        return settings | {flag: tmp_path / path for flag, path in paths.items()}

    with Server(*flags(rewritten(SERVER_TLS | {"tls_client_ca": "client.crt"}))) as running:
        assert client(running.address, rewritten(RIGHT)) == "ok"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"token_file": None}, "needs a bearer token"),
        ({"token_file": "short"}, "token is wrong"),
        ({"tls_cert": None, "tls_key": None}, "failed"),
        ({"tls_cert": "stranger.crt", "tls_key": "stranger.key"}, "failed"),
        ({"tls_ca": "stranger.crt"}, "failed"),
        ({"tls_server_name": "other.test"}, "failed"),
    ],
)
def test_wrong_credentials_are_not(server, call, change, words):
    assert words in call(server.address, RIGHT | change)


def test_plain_text_is_not(server, call):
    assert "failed" in call(server.address, {})


def test_the_async_client_has_credentials_too(server):
    async def tokens():
        credentials = logitd.Credentials(**RIGHT)
        async with logitd.AsyncClient(server.address, credentials=credentials) as client:
            return (await client.sample(np.eye(2), top_k=1)).tokens.tolist()

    assert asyncio.run(tokens()) == [0, 1]


def test_health_needs_no_token(server):
    settings = RIGHT | {"token_file": None}
    assert logitctl("health", f"--target={server.address}", *flags(settings)).returncode == 0


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"token_file": "missing"}, "cannot read missing"),
        ({"token_file": "empty"}, "must hold one token"),
        ({"token_file": "marked"}, "byte-order mark"),
        ({"tls_cert": "token"}, "token is not a PEM file"),
        ({"tls_key": None}, "go together"),
    ],
)
def test_bad_files_are_named(server, settings, words):
    for refusal in (
        run(LOGITD, *DEFAULTS, *flags(SERVER_TLS | settings)),
        logitctl("info", f"--target={server.address}", *flags(RIGHT | settings)),
    ):
        assert refusal.returncode == 1 and words in refusal.stdout and TOKEN not in refusal.stdout
    with pytest.raises(logitd.InvalidArgumentError, match=words):
        logitd.Client(server.address, credentials=logitd.Credentials(**RIGHT | settings))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"listen": "0.0.0.0:0"}, "--allow_unauthenticated"),
        ({"listen": "[::]:0", **SERVER_TLS}, "--allow_unauthenticated"),
        ({"token_file": "token"}, "need TLS"),
        (SERVER_TLS | {"tls_key": "client.key", "admin_listen": ""}, "do not match"),
        (SERVER_TLS | {"tls_key": "locked.key", "admin_listen": ""}, "passphrase"),
    ],
)
def test_unsafe_settings_stop_the_start(settings, words):
    refusal = run(LOGITD, *DEFAULTS, *flags(settings))
    assert refusal.returncode == 1 and words in refusal.stdout
