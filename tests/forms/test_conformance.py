"""The contract in `archive/forms/base.py`, for every form."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from ebbtide.errors import DamageError, MissingObjectError
from tests.forms.samples import EVERYDAY, KINDS, every_kind, image, rows_of


def assert_kept(keeper, part, rows):
    part = keeper.keep(part, rows)
    assert part.rows == len(rows)
    assert image(keeper.form.read(part)) == image(rows)
    return part


def test_the_hardest_values_of_every_kind_come_back(keeper):
    assert_kept(keeper, *every_kind({kind: hard for kind, (hard, _) in KINDS.items()}, [*KINDS["string"][0], None]))


@settings(
    derandomize=True,
    max_examples=12,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    values=st.fixed_dictionaries({kind: st.lists(any_, min_size=5, max_size=8) for kind, (_, any_) in KINDS.items()}),
    exact=st.lists(st.none() | KINDS["string"][1], min_size=4, max_size=9),
)
def test_any_values_of_every_kind_come_back(keeper, values, exact):
    assert_kept(keeper, *every_kind(values, exact))


@pytest.mark.parametrize("values", [[], [None], [None, "", None, "\n", None, None]])
def test_a_single_column_keeps_its_null_and_empty_rows(keeper, values):
    assert_kept(keeper, *rows_of({"only": ("string", values)}))


def test_no_rows_of_every_kind(keeper):
    assert_kept(keeper, *every_kind({kind: [] for kind in KINDS}, []))


def test_a_huge_value_among_small_ones(keeper):
    texts = ["a", ("x" * 50 + '"\n') * 110_000, "b"]
    assert_kept(keeper, *rows_of({"text": ("string", texts), "raw": ("binary", [b"\xff" * 2_200_000, None, b""])}))


def test_every_kind_beside_a_huge_value(keeper):
    hardest = {kind: hard[::-1] for kind, (hard, _) in KINDS.items()}
    assert_kept(keeper, *every_kind(hardest, ["\0" * 200_000, None, "x" * 1_100_000]))


def test_many_rows_keep_their_order(keeper):
    numbers = range(25_000, 0, -1)
    texts = [f'{n}"\n{"x" * 200}\n' for n in numbers]
    part, rows = rows_of({"n": ("int32", list(numbers)), "text": ("string", texts)})
    keeper.form.discard(part := assert_kept(keeper, part, rows))
    with pytest.raises(MissingObjectError):
        keeper.form.read(part)


def test_sliced_and_chunked_rows(keeper):
    part, rows = every_kind({kind: hard for kind, (hard, _) in KINDS.items()}, KINDS["string"][0])
    assert_kept(keeper, part, rows.slice(3, 9))
    assert_kept(keeper, part, pa.concat_tables([rows.slice(5), rows.slice(1, 0), rows.slice(1, 2)]))


def test_awkward_column_names(keeper):
    names = [
        "order",
        "Order",
        "a.b",
        ".c",
        'q"`,\n\\',
        "潮汐🌊",
        "xmin",
        "rowid",
        "tail ",
        "long" * 20,
        "%s",
        "\ufeffa",
    ]
    assert_kept(keeper, *rows_of({name: ("int64", [n]) for n, name in enumerate(names)}, {"a.b": ["x"]}))


def test_a_child_keeps_its_links(keeper):
    links = {"_ebbtide_owner": [2, 0, 2], "_ebbtide_depth": [1, 1, 2]}
    assert_kept(keeper, *rows_of(EVERYDAY, {"at": [None, None, "infinity"]}, child="item", **links))


def test_some_fields_come_in_the_order_asked_for(keeper):
    part, rows = rows_of(EVERYDAY, {"at": [None, None, "infinity"]})
    fields = ["ratio", "_ebbtide_exact.at", "id"]
    assert image(keeper.form.read(keeper.keep(part, rows), fields)) == image(rows.select(fields))


@pytest.mark.parametrize("wrong", [{"sha256": "0" * 64}, {"rows": 2}, {"rows": 4}])
def test_rows_that_differ_from_their_manifest_are_damage(keeper, wrong):
    part = keeper.keep(*rows_of(EVERYDAY))
    with pytest.raises(DamageError):
        keeper.form.read(part.model_copy(update=wrong), ["id"])


def test_discard_needs_only_the_name_and_spares_other_attempts(keeper):
    bare, rows = rows_of(EVERYDAY)
    keeper.form.discard(keeper.name(bare)[0])
    gone, spared = keeper.keep(bare, rows), keeper.keep(bare, rows)
    for _ in range(2):
        keeper.form.discard(bare.model_copy(update={"key": gone.key}))
    with pytest.raises(MissingObjectError):
        keeper.form.read(gone)
    assert image(keeper.form.read(spared)) == image(rows)
    assert keeper.form.strays([spared]) == []


def test_old_parts_stay_readable_as_the_table_changes(keeper):
    shapes = [
        {"id": ("int32", [1]), "code": ("int16", [7]), "cost": ("decimal(10,2)", [5]), "old": ("bool", [True])},
        {
            "code": ("string", ["07"]),
            "id": ("uint64", [2**64 - 1]),
            "cost": ("decimal(12,4)", [5]),
            "new": ("date", [9]),
        },
        {"ID": ("int64", [3]), "code": ("binary", [b"7"]), "old": ("float32", [0.5])},
    ]
    kept = [(keeper.keep(part, rows), rows) for part, rows in map(rows_of, shapes * 2)]
    assert [image(keeper.form.read(part)) for part, _ in kept] == [image(rows) for _, rows in kept]


def test_threads_share_a_form(keeper):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: assert_kept(keeper, *rows_of({"n": ("int64", [n, -n])})), range(8)))
