from dataclasses import dataclass
from decimal import Decimal


@dataclass
class OrderPlaced:
    order: int
    total: Decimal
