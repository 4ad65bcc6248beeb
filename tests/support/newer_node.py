"""`brokerd`, as a later version with a later format of the log."""

from brokerd.cli import main
from brokerd.cluster import log

if __name__ == "__main__":
    log.FORMAT += 1
    main()
