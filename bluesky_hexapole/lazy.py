"""Importing heavy libraries only when they are needed."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any


def on_first_use(package: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`, for names that live in these modules of it."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(homes[name], package), name)

    return find


@cache
def quieten_tensorflow() -> Any:
    """Load TensorFlow without its dozen lines about GPUs and compilers, and return it."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    tf = import_module("tensorflow")
    # XLA announces its first compilation on the process's stderr, whatever the log level.
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as sink:
            os.dup2(sink.fileno(), 2)
        tf.function(tf.negative, jit_compile=True, autograph=False)(tf.ones(1))
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    return tf
