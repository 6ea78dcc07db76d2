"""Put on the path of every measured system, to note how long its garbage collections take."""

import gc
import os
import time

_log = os.open(os.environ["BENCHMARK_PAUSES"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_started = 0.0


def _note(phase: str, _: object) -> None:
    global _started
    if phase == "start":
        _started = time.thread_time()
    elif (seconds := time.thread_time() - _started) > 0.0005:
        os.write(_log, b"%f\n" % seconds)


gc.callbacks.append(_note)
