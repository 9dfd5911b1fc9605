import pytest
from servers import BlockingAsyncClient, running_server

import logitd


@pytest.fixture(scope="session")
def target():
    with running_server() as address:
        yield address


@pytest.fixture(scope="session")
def local():
    with logitd.Local() as sampler:
        yield sampler


@pytest.fixture(scope="session")
def client(target):
    with logitd.Client(target) as sampler:
        yield sampler


@pytest.fixture(scope="session")
def async_client(target):
    with BlockingAsyncClient(target) as sampler:
        yield sampler


@pytest.fixture(params=["local", "client", "async_client"])
def sampler(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")
