"""A table behind a web address, in any format that a file may have."""

import zipfile
import zlib
from io import BytesIO
from typing import Any

import xxhash

from robustcast._utils.errors import InputError
from robustcast.tables.io.formats import Upload
from robustcast.tables.io.raw import listed, quoted
from robustcast.tables.limits import MAX_BYTES, check_limit
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.read import read_raws
from robustcast_services.ingestor.files.fingerprints import Fingerprint, fingerprint, is_cut_off
from robustcast_services.ingestor.pull import Pull, Request, SourceError, own_columns, read_rows
from robustcast_services.ingestor.remote import Server, secret
from robustcast_services.ingestor.settings import UrlSource

_CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


def pull(source: UrlSource, request: Request) -> Pull:
    upload, cursor = download(source.url, request.cursor, source.token_env)
    if upload is None:
        return Pull(cursor=cursor)
    if source.member:
        upload = member(upload, source.member)
    columns = own_columns(source, request.columns)
    return Pull(
        [read_rows(read_raws(upload, wanted_for(columns)), columns, source, request)], cursor
    )


def download(
    url: str, cursor: dict[str, Any], token_env: str | None = None
) -> tuple[Upload | None, dict[str, Any]]:
    """The content, or None if it is as the cursor last saw it, and the new cursor."""
    token = secret(token_env) if token_env else None
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with Server(url, key=token, headers=headers) as server:
        answer = server.get(headers=cursor.get("conditions"))
    if answer.status == 304:
        return None, cursor
    if not answer.body.strip():
        raise SourceError(f"{server.host} sent an empty file. Check the source's `url`.")
    body = BytesIO(answer.body)
    now = fingerprint(body, len(answer.body), xxhash.xxh3_128_hexdigest(answer.body))
    last = Fingerprint(*cursor["fingerprint"]) if "fingerprint" in cursor else None
    if last and is_cut_off(body, now, last):
        raise SourceError(
            f"The file from {server.host} looks cut off. If it is whole, end it with a line break."
        )
    seen = {
        "fingerprint": now,
        "conditions": {
            condition: value
            for header, condition in _CONDITIONS.items()
            if (value := answer.headers.get(header)) and value.isascii()
        },
    }
    return None if now == last else Upload(f"the download from {server.host}", answer.body), seen


def member(archive: Upload, name: str) -> Upload:
    try:
        with zipfile.ZipFile(BytesIO(archive.data)) as opened:
            if name not in opened.namelist():
                raise InputError(
                    f"{archive.name} has no member {name!r}. "
                    f"Name one of {listed(map(quoted, opened.namelist()))}."
                )
            check_limit(name, opened.getinfo(name).file_size, MAX_BYTES, "bytes", "Use Parquet.")
            return Upload(name, opened.read(name))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise InputError(f"{archive.name} cannot be opened as a zip archive. Check it.") from None
