"""Progress bars, shown on a terminal only."""

from tqdm import tqdm


def progress(description: str, total: int | None = None, *, unit: str = "it") -> tqdm:
    """A bar on stderr that appears once the job has taken a second, and vanishes at its end."""
    return tqdm(desc=description, total=total, unit=unit, disable=None, delay=1.0, leave=False)
