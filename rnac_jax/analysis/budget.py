"""Counting a solver's work, so that where it stops depends on no clock."""

from collections.abc import Iterator
from contextlib import contextmanager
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

    @contextmanager
    def part(self, size: float) -> Iterator["Budget"]:
        """A smaller budget for one job. What the job spends is taken from this one."""
        part = Budget(size)
        yield part
        self.left -= size - part.left
