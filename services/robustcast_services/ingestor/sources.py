"""Each kind of source's name and reader. Readers are imported when their kind is used."""

from importlib import import_module
from pathlib import PurePath
from urllib.parse import urlsplit

from robustcast._utils.errors import InputError
from robustcast_services.config import StreamConfig
from robustcast_services.ingestor.pull import Pull, Request, check_names
from robustcast_services.ingestor.settings import FileSource, PushSource, Source, UrlSource


def to_pull(stream: StreamConfig) -> dict[str, Source]:
    """The sources by name. An unnamed one keeps its name when others are added or moved."""
    given = [source.name for source in stream.sources if source.name]
    if len(set(given)) < len(given) or "push" in given:
        raise InputError(
            f"Two sources of the stream {stream.name!r} have the same name, or one is named "
            "'push', which is taken. Give each a name of its own."
        )
    named: dict[str, Source] = {}
    for source in stream.sources:
        if isinstance(source, PushSource):
            continue
        name = stem = source.name or _default_name(source)
        copies = 1
        while name in named or (not source.name and name in (*given, "push")):
            copies += 1
            name = f"{stem} ({copies})"
        named[name] = source
    return named


def _default_name(source: Source) -> str:
    if isinstance(source, FileSource):
        name = PurePath(source.path[0]).name
    elif isinstance(source, UrlSource):
        # The rest of an address may be a secret.
        name = urlsplit(source.url).hostname or source.kind
    else:
        name = source.kind
    return f"{name} for {source.series}" if source.series else name


def pull(source: Source, request: Request) -> Pull:
    """Each kind has a module of its name in `kinds`, with a function `pull`."""
    check_names(source.promised, request.columns)
    reader = import_module(f"robustcast_services.ingestor.kinds.{source.kind}")
    answer: Pull = reader.pull(source, request)
    return answer
