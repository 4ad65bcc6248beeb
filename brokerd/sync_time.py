"""Whether a sync is better waited for on the event loop than sent to a thread."""

_QUICK = 0.001


class SyncTime:
    """A moving average for one file. A quick sync costs less than the way to a thread and back."""

    def __init__(self) -> None:
        self._average = _QUICK

    @property
    def is_quick(self) -> bool:
        return self._average < _QUICK

    def note(self, seconds: float) -> None:
        spent = min(seconds, 4 * _QUICK)  # one checkpoint is no slow disk
        self._average += (spent - self._average) / 8
