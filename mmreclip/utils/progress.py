"""Progress with the time remaining: a bar on a terminal, and an occasional line elsewhere."""

import sys
import threading
from collections.abc import Iterable, Iterator, Sized

from mmengine.dist import is_main_process
from tqdm import tqdm

LINE_INTERVAL_SECONDS = 30


class ProgressBar(tqdm):
    """Shows the progress from `done` to `total` steps, on the main process's standard error."""

    # Neither a monitor thread nor a semaphore, which data loader workers would inherit.
    monitor_interval = 0
    _lock = threading.RLock()

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._is_terminal = sys.stderr.isatty()
        line_options = dict(
            delay=LINE_INTERVAL_SECONDS,
            mininterval=LINE_INTERVAL_SECONDS,
            bar_format='{desc}: {n}/{total}, {remaining} left',
        )
        super().__init__(
            desc=title,
            total=total,
            initial=done,
            leave=False,
            miniters=1,
            disable=done >= total or not is_main_process(),
            **({} if self._is_terminal else line_options),
        )

    def advance(self) -> None:
        """Count one step, and close the bar after the last."""
        if self.n + 1 < self.total:
            self.update()
        else:
            self.close()

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if self._is_terminal:
            return super().display(msg, pos)
        if msg is None:  # tqdm passes '' to erase the bar
            print(self, file=sys.stderr, flush=True)
        return False


def track_progress[T](items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` with a `ProgressBar`. `total` is their count, if they have no length."""
    with ProgressBar(title, len(items) if isinstance(items, Sized) else total or 0) as bar:
        for item in items:
            yield item
            bar.advance()
