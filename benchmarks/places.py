"""Where the real data and the peers' scripts are."""

from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared/data"
PEERS = Path(__file__).resolve().parent / "peers"
