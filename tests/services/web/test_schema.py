"""Schemathesis against a real server: whatever it sends, no 500 and no undocumented reply."""

import json
import subprocess
import sys

import pytest

from robustcast_services.web.app import create_app
from tests.services.web.world import STREAM, WRITE_TOKEN, serving

CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance,ignored_auth"


@pytest.mark.slow
def test_generated_requests(tokens, filled, config, tmp_path):
    # Left to itself it would never guess a stream's name, and would only ever see 404.
    (tmp_path / "schemathesis.toml").write_text(
        f'[parameters]\n"path.stream" = {json.dumps(STREAM)}\n'
    )
    with serving(create_app(filled, config)) as address:
        options = f"--checks {CHECKS} --phases fuzzing --max-examples 12 --seed 1 --no-color"
        options += " --suppress-health-check too_slow"
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{address}/openapi.json"]
        finished = subprocess.run(
            [*command, *options.split(), "--header", f"Authorization: Bearer {WRITE_TOKEN}"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert finished.returncode == 0, finished.stdout + finished.stderr
