"""Times GPU calls by graph replay, on inputs that together are larger than the L2 cache."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

Call = Callable[[], object]

_ROTATED_BYTES = 150e6
_ROUNDS = 9
_REST_SECONDS = 0.02


def _capture(make_call: Callable[[], Call], copies: int) -> torch.cuda.CUDAGraph:
    calls = [make_call() for _ in range(copies)]
    for call in calls:
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    graph.calls = calls  # type: ignore[attr-defined]  # The graph does not own its inputs.
    return graph


def microseconds(contenders: Mapping[str, Callable[[], Call]], input_bytes: int) -> dict[str, float]:
    """The median time of each contender, a function that returns a call on fresh inputs of about `input_bytes`.

    The contenders take turns, with a rest before each, so that all meet the same clocks and temperature.
    """
    copies = max(2, min(24, int(_ROTATED_BYTES // input_bytes) + 1))
    graphs = {name: _capture(make_call, copies) for name, make_call in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in graphs}
    for _ in range(_ROUNDS):
        for name, graph in graphs.items():
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            time.sleep(_REST_SECONDS)
            graph.replay()  # Keeps the GPU busy while the timed replay is enqueued.
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times[name].append(start.elapsed_time(end) * 1e3 / copies)
    return {name: statistics.median(each) for name, each in times.items()}


def print_table(title: str, rows: Mapping[str, Mapping[str, str]]) -> None:
    """As Markdown. Each of `rows` becomes a column."""
    names = dict.fromkeys(name for row in rows.values() for name in row)
    print(f"\n| {title} | {' | '.join(rows)} |\n|{'---|' * (len(rows) + 1)}")
    for name in names:
        print(f"| {name} | {' | '.join(row.get(name, '') for row in rows.values())} |", flush=True)
