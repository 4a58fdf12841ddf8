"""Logs as one JSON object a line, on standard error."""

import logging

from structlog import processors, stdlib


def configure_logs() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                processors.TimeStamper(fmt="iso", utc=True, key="time"),
                stdlib.add_log_level,
                stdlib.add_logger_name,
                stdlib.ExtraAdder(),
                processors.format_exc_info,
            ],
            processor=processors.JSONRenderer(default=str),
        )
    )
    # Libraries stay at WARNING: below it they log addresses, and those may hold keys.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("robustcast_services").setLevel(logging.INFO)
    logging.captureWarnings(True)
