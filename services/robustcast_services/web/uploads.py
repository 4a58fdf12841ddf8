"""Tables sent as a request's body."""

from http import HTTPStatus

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from robustcast_services.ingestor.pushed import MAX_PUSH_BYTES

_ROWS = {"type": "array", "items": {"type": "object"}}
_FILE = {"type": "string", "format": "binary"}
TABLE_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": _ROWS},
            "text/csv": {"schema": {"type": "string"}},
            "application/vnd.apache.parquet": {"schema": _FILE},
        },
    }
}


async def read_upload(request: Request) -> bytes:
    """The body, refused as soon as its declared or its received size is past the limit."""
    _check_size(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            _check_size(size)
            chunks.append(chunk)
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The upload was cut off.") from None
    return b"".join(chunks)


def _check_size(size: int) -> None:
    if size > MAX_PUSH_BYTES:
        raise HTTPException(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"The upload is larger than {MAX_PUSH_BYTES / 2**20:g} MiB. Send it in parts.",
        )
