"""Processes that tests may kill, forked from one that has done the slow first run already."""

import multiprocessing

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["tests.warmed_up"])
