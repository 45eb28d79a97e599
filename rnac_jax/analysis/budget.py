"""Counting a solver's work, so that where it stops depends on no clock."""

from dataclasses import dataclass

CALL = 1500  # what one NumPy call costs, however small its arrays
DENSE = 1 / 24  # what one multiply-add costs within a dense matrix product


@dataclass
class Budget:
    """How many array entries a solver may still visit."""

    left: float

    def spend(self, entries: float, calls: int = 0) -> bool:
        """Record some work, and say whether any budget remains."""
        self.left -= entries + CALL * calls
        return self.left > 0
