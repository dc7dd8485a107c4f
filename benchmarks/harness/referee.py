"""Holds contests in another process. A candidate that crashes, hangs or breaks the GPU loses only its own place."""

import multiprocessing
import os

from .results import describe

START_SECONDS = 120  # For importing, and for a row's operands and reference.


class Referee:
    """`hold(name, candidates, announce)` runs in the other process, and so does `prepare()`, once, before it.

    A candidate may take `limit` seconds from being announced until the next one is.
    """

    def __init__(self, prepare, hold, limit):
        self._arguments = prepare, hold
        self._limit = limit
        self._current = _Server(prepare, hold)
        self._spare = _Server(prepare, hold)  # Starting one takes as long as several contests.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._current.stop()
        self._spare.stop()

    def judge(self, name, candidates):
        """A record for each candidate. The contest starts again, without the culprit, after each disaster."""
        records = {}
        while remaining := [candidate for candidate in candidates if candidate not in records]:
            running, kind, value = self._attempt(name, remaining)
            if kind == "done":
                return records | value
            records |= {candidate: {"error": value} for candidate in ([running] if running else remaining)}
            self._current.stop()
            self._current, self._spare = self._spare, _Server(*self._arguments)
        return records

    def _attempt(self, name, candidates):
        running = None
        try:
            self._current.pipe.send((name, candidates))
            while self._current.pipe.poll(self._limit if running else START_SECONDS):
                kind, value = self._current.pipe.recv()
                if kind != "running":
                    return running, kind, value
                running = value
        except (EOFError, ConnectionError):
            return running, "failed", "it crashed the process"
        return running, "failed", "it did not finish"


class _Server:
    def __init__(self, prepare, hold):
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, prepare, hold))
        self._process.start()
        far_end.close()

    def stop(self):
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _serve(pipe, prepare, hold):
    try:
        prepare()
        while True:
            pipe.send(("done", hold(*pipe.recv(), lambda candidate: pipe.send(("running", candidate)))))
    except Exception as error:
        pipe.send(("failed", describe(error)))
        os._exit(1)  # Tidying up after a broken GPU context may hang.
