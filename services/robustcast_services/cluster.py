"""Connecting to the Dask scheduler that a setting names."""

import re
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version

from robustcast._utils.cluster import ClusterError, as_executor
from robustcast._utils.errors import InputError

CONNECT_SECONDS = 10.0
_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>\d{1,5})")


def checked_address(address: str) -> str:
    found = _ADDRESS.fullmatch(address)
    if not found or not 0 < int(found["port"]) < 2**16:
        raise InputError("A Dask scheduler's address looks like tcp://HOST:8786. Give one such.")
    return address


@contextmanager
def connected(address: str | None) -> Iterator[Executor | None]:
    """An executor on that scheduler's workers. With no address None, which means this machine."""
    if address is None:
        yield None
        return
    checked_address(address)
    try:
        import dask
        from distributed import Client
    except ImportError:
        raise InputError(
            "A scheduler needs Dask. Install robustcast with its `dask` extra, as in "
            'pip install ".[dask]", or leave the scheduler out.'
        ) from None
    # Dask warns of large tasks, but a cohort's rows are sent with it on purpose.
    dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GiB"})
    try:
        _greet(address)
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False, name="robustcast")
    except (OSError, TypeError) as error:
        # A tls:// address with no certificates in Dask's configuration is a TypeError.
        reason = str(error) or f"no answer in {CONNECT_SECONDS:g} seconds"
        raise ClusterError(
            f"The Dask scheduler at {address} cannot be reached ({reason}). "
            "Check that `dask scheduler` runs there, and that the port is not its dashboard's, or "
            "leave the scheduler out."
        ) from None
    with client:
        # Such a worker could not even read a task, to say what is wrong.
        for worker, found in client.run(version, "robustcast", on_error="return").items():
            if isinstance(found, PackageNotFoundError):
                raise ClusterError(f"The Dask worker {worker} has no robustcast. Install it there.")
        yield as_executor(client)


def _greet(address: str) -> None:
    """A client would wait for ever on a port that is open but silent, such as a web server's."""
    import asyncio

    from distributed.comm import connect
    from distributed.security import Security

    async def greet() -> None:
        greeting = connect(address, CONNECT_SECONDS, **Security().get_connection_args("client"))
        await (await asyncio.wait_for(greeting, CONNECT_SECONDS)).close()

    asyncio.run(greet())
