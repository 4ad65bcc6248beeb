"""The engine's rows in one SQLite file: write a batch, load rows, scan a view."""

from brokerd.store.errors import StoreFault
from brokerd.store.files import STORE_FILE, StoreError
from brokerd.store.scanner import Scanner
from brokerd.store.store import Store, is_damage, is_fatal

__all__ = ["STORE_FILE", "Scanner", "Store", "StoreError", "StoreFault", "is_damage", "is_fatal"]
