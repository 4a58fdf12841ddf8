"""Work on a Dask cluster, through a client that the caller has connected."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from robustcast._utils.errors import InputError, RobustcastError

Result = TypeVar("Result")

PATIENCE = 60.0
"""Seconds. Dask itself would wait for ever for a worker."""
LONGEST_SILENCE = 60.0
"""Seconds. It would wait as long for a scheduler that hangs."""


class ClusterError(RobustcastError):
    """The cluster cannot do the work. Nothing is wrong with the data."""


def as_executor(given: Any) -> Executor | None:
    """A Dask client, any `concurrent.futures` executor, or None for this machine."""
    if given is None or isinstance(given, Executor):
        return given
    if hasattr(given, "get_executor"):
        return _OnCluster(given)
    raise InputError(
        f"The executor is {given!r}. Pass a Dask client, as in distributed.Client(address), "
        "or a concurrent.futures executor."
    )


class _OnCluster(Executor):
    """A task's input stays with the scheduler, which gives it out again if a worker is lost."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def map(
        self, fn: Callable[..., Result], *iterables: Iterable[Any], **_: Any
    ) -> Iterator[Result]:
        from distributed import KilledWorker

        try:
            self._check_connection()
            # Bound and named here, or Dask would take the arguments apart and hash them.
            run = partial(_run_if_same_code, _fingerprint(), fn)
            futures = [
                self._client.submit(partial(run, *arguments), key=f"robustcast-{uuid4().hex}")
                for arguments in zip(*iterables, strict=False)
            ]
            while futures:
                yield self._result(futures.pop(0))
        except KilledWorker:
            raise ClusterError(
                "One task ended several Dask workers in turn. Give each worker more memory."
            ) from None
        except (CancelledError, OSError) as error:
            raise ClusterError(f"The Dask cluster dropped the work: {error}") from None

    def _result(self, future: Any) -> Any:
        deserted = False
        while True:
            try:
                return future.result(timeout=PATIENCE / 2)
            except TimeoutError:
                if future.status == "error":
                    raise
            self._check_connection()
            try:
                workers = self._client.nthreads(callback_timeout=LONGEST_SILENCE)
            except TimeoutError:
                raise ClusterError(
                    f"The Dask scheduler has not answered for {LONGEST_SILENCE:g} seconds. "
                    "Restart it."
                ) from None
            was_deserted, deserted = deserted, not workers
            if was_deserted and deserted:
                raise ClusterError(
                    f"The Dask scheduler has had no worker for {PATIENCE:g} seconds. "
                    "Start one with `dask worker ADDRESS`."
                )

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise ClusterError("The connection to the Dask scheduler is lost. Check that it runs.")


def _run_if_same_code(fingerprint: str, work: Callable[..., Result], *arguments: Any) -> Result:
    if fingerprint != _fingerprint():
        raise ClusterError(
            "A Dask worker runs other robustcast code than this machine, and would give other "
            "results. Install the same build everywhere, and restart the workers."
        )
    return work(*arguments)


@cache
def _fingerprint() -> str:
    """Of the source, since installs from different commits can share a version number."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"), key=lambda file: file.parts)
    return sha256("".join(file.read_text("utf-8") for file in files).encode()).hexdigest()
