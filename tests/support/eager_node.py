"""`brokerd`, with a snapshot after every little bit of the log."""

from brokerd.cli import main
from brokerd.cluster import snapshots

if __name__ == "__main__":
    snapshots.SMALLEST_GAP = 1
    main()
