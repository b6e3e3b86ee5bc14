"""Say early what a large index will cost."""

import logging
import os

# Measured for the English encoder on one core of a desktop processor.
_SECONDS_A_NAME, _SECONDS_A_LABEL = 0.002, 0.004
_BYTES_A_NAME, _BYTES_A_LABEL, _BYTES_A_CHARACTER = 700, 2000, 1.2
_WORTH_SAYING = 300

logger = logging.getLogger(__name__)


def say_cost(names: int, labels: int, characters: int, reading: float = 0) -> None:
    """Log the time and the disk that indexing so much will take, if it is long. `reading` is in seconds."""
    seconds = reading + (names * _SECONDS_A_NAME + labels * _SECONDS_A_LABEL) / (os.cpu_count() or 1)
    if seconds > _WORTH_SAYING:
        size = names * _BYTES_A_NAME + labels * _BYTES_A_LABEL + characters * _BYTES_A_CHARACTER
        time = f"{seconds / 3600:,.0f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
        cost = f"about {names:,} names and {labels:,} labels will take roughly {time} and {size / 1e9:,.1f} GB"
        logger.warning("%s; --most-linked N keeps only the N most linked entities", cost)
