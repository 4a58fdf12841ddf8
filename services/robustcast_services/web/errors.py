"""Every failure is answered as `{"detail": "one message"}`."""

import logging
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from robustcast._utils.errors import InputError
from robustcast_services.config import with_setting_names
from robustcast_services.failures import describe
from robustcast_services.planning.issued import NoDistributionError
from robustcast_services.trainer.publish import BusyError

logger = logging.getLogger(__name__)


class Problem(BaseModel):
    detail: str


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def bad_input(request: Request, error: InputError) -> JSONResponse:
        return _problem(HTTPStatus.UNPROCESSABLE_ENTITY, with_setting_names(str(error)))

    @app.exception_handler(NoDistributionError)
    async def no_longer_kept(request: Request, error: NoDistributionError) -> JSONResponse:
        return _problem(HTTPStatus.GONE, str(error))

    @app.exception_handler(BusyError)
    async def busy(request: Request, error: BusyError) -> JSONResponse:
        return _problem(HTTPStatus.LOCKED, str(error))

    @app.exception_handler(RequestValidationError)
    async def bad_request(request: Request, error: RequestValidationError) -> JSONResponse:
        faults = (f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.errors()[:10])
        return _problem(HTTPStatus.UNPROCESSABLE_ENTITY, "; ".join(faults))

    @app.exception_handler(OperationalError)
    @app.exception_handler(PoolTimeoutError)
    async def store_failed(request: Request, error: Exception) -> JSONResponse:
        # The cause names the database's address, and /healthz needs no token: it is only logged.
        logger.error(describe(error))
        response = _problem(
            HTTPStatus.SERVICE_UNAVAILABLE, "The store is unavailable. The service's log says why."
        )
        response.headers["Retry-After"] = "5"
        return response


def _problem(status: HTTPStatus, detail: str) -> JSONResponse:
    # A message may quote the request, and JSON can spell text that UTF-8 cannot.
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status)
