"""The lookout's processes. One answers orders on its standard input, and ends when that closes."""

import os
import pickle
import signal
import sys
import time
from contextlib import suppress

from vault_console.web.lookout import TRACE, Order, keep_out_of_collections
from vault_engine.app.deadlines import judge_deadlines
from vault_engine.app.lineage import column_graph
from vault_engine.app.vault import Vault
from vault_engine.common.errors import VaultError
from vault_engine.reports.console.situation import survey


def answer_orders(folder: str, environment: str) -> None:
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    offset = 0.0
    with Vault(folder, environment, lambda: time.time() + offset) as vault:
        while True:
            order: Order = pickle.load(sys.stdin.buffer)
            offset = order.clock_offset
            if order.reload:
                vault.reload()
                vault.catalog.require_valid()
                keep_out_of_collections()
            if order.forecast:
                judge_deadlines(vault)
            pickle.dump(None if order.forecast else survey(vault.planning), replies)
            replies.flush()


def trace_columns(folder: str, environment: str) -> None:
    with Vault(folder, environment) as vault:
        column_graph(vault.catalog)


if __name__ == "__main__":
    task, *place = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(19 if task == TRACE else 5)
    with suppress(EOFError, BrokenPipeError, VaultError):
        (trace_columns if task == TRACE else answer_orders)(*place)
