"""The simulator's one exception."""


class SimulatorError(RuntimeError):
    """The simulator cannot do what was asked of it. The message says why."""
