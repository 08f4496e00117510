"""Names a set of integers in SQL. Runs of consecutive ones become ranges, which are walked far faster than a list."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from ebbtide.sources.arrays import true_positions

_SHORTEST_RUN = 16
# SQLite refuses an expression much deeper than this.
_MOST_RUNS = 200


def among_integers(sql: str, values: pa.Array, in_list: Callable[[str, pa.Array], str]) -> str:
    """A condition for exactly these values. `in_list` is given the sorted ones that are in no long run."""
    low, high = pc.min_max(values).as_py().values()
    if (
        low >= 0
        and high < 2**62
        and high - low + 1 == len(values)
        and values.cast(pa.int64()).equals(pa.arange(low, high + 1))
    ):
        return f"({sql} BETWEEN {low} AND {high})"
    values = values.sort()
    if high - low >= 2 ** (values.type.bit_width - 1):
        return f"({in_list(sql, values)})"  # The differences below would wrap around.
    starts = pc.fill_null(pc.greater(pc.pairwise_diff(values), pa.scalar(1, values.type)), True)
    firsts = true_positions(starts)
    ends = pa.concat_arrays([firsts[1:], pa.array([len(values)], pa.int64())])
    long = pc.greater_equal(pc.subtract(ends, firsts), max(_SHORTEST_RUN, len(values) // _MOST_RUNS))
    terms = [
        f"{sql} BETWEEN {values[first]} AND {values[end - 1]}"
        for first, end in zip(firsts.filter(long).to_pylist(), ends.filter(long).to_pylist(), strict=True)
    ]
    if long.false_count:
        run_of_value = pc.subtract(pc.cumulative_sum(starts.cast(pa.int64())), 1)
        terms.append(in_list(sql, values.filter(pc.invert(long.take(run_of_value)))))
    return f"({' OR '.join(terms)})"
