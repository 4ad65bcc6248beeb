"""Whether a sync is better waited for on the event loop than sent to a thread."""

_QUICK = 0.001


class SyncTime:
    """A file's average sync time. A quick sync costs less than a round trip to a thread."""

    def __init__(self) -> None:
        self._average = _QUICK

    @property
    def is_quick(self) -> bool:
        return self._average < _QUICK

    def note(self, seconds: float) -> None:
        spent = min(seconds, 4 * _QUICK)  # one slow checkpoint must not mark the disk as slow
        self._average += (spent - self._average) / 8
