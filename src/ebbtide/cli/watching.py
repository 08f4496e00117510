"""What long commands share: stopping on a signal, and progress on a terminal."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ebbtide.cli.output import console

# Takes a stream's name, its rows done and due, and why it is paused.
Show = Callable[[str, int, int | None, str | None], None]


@contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    """The first SIGINT or SIGTERM asks for a clean stop. A second ends the process, which is also safe."""
    stop, signals = threading.Event(), (signal.SIGINT, signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return

    def ask(*_: object) -> None:
        stop.set()
        for number in signals:
            signal.signal(number, signal.SIG_DFL)

    earlier = {number: signal.signal(number, ask) for number in signals}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def progress() -> Iterator[Show]:
    """Bars on a terminal. Elsewhere, one line each time a stream pauses."""
    if not sys.stderr.isatty():
        pauses: dict[str, str | None] = {}

        def tell(name: str, _done: int, _due: int | None, paused: str | None) -> None:
            if paused and not pauses.get(name):
                print(f"{name}: paused: {paused}", file=sys.stderr, flush=True)
            pauses[name] = paused

        yield tell
        return
    from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

    name, note = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[note]}", markup=False)
    columns = (
        name,
        BarColumn(24),
        TextColumn("{task.completed:,.0f} rows"),
        note,
        TextColumn("ETA"),
        TimeRemainingColumn(),
    )
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console(stderr=True), transient=True, refresh_per_second=4) as bars:

        def draw(name: str, done: int, due: int | None, paused: str | None) -> None:
            if name not in tasks:
                tasks[name] = bars.add_task(name, total=due, note="")
            speed = next(task.speed for task in bars.tasks if task.id == tasks[name])
            bars.update(
                tasks[name],
                completed=done,
                total=due,
                note=f"paused: {paused}" if paused else f"{speed or 0:,.0f} rows/s",
            )

        yield draw
