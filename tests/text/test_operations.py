from functools import cache
from math import inf

from hypothesis import given
from hypothesis import strategies as st

from rankbench.text.operations import Operation, find_minimal_edit_script

EDIT_KINDS = st.sets(st.sampled_from(["insert", "delete", "replace"]))


def compute_edit_distance(old, new, kinds, allowed_tokens):
    @cache
    def compute_cost(i, j):
        if (i, j) == (len(old), len(new)):
            return 0
        costs = [inf]
        if i < len(old) and j < len(new) and old[i] == new[j]:
            costs.append(compute_cost(i + 1, j + 1))
        if i < len(old) and j < len(new) and "replace" in kinds and new[j] in allowed_tokens:
            costs.append(1 + compute_cost(i + 1, j + 1))
        if i < len(old) and "delete" in kinds:
            costs.append(1 + compute_cost(i + 1, j))
        if j < len(new) and "insert" in kinds and new[j] in allowed_tokens:
            costs.append(1 + compute_cost(i, j + 1))
        return min(costs)

    return compute_cost(0, 0)


@given(st.text("abc", max_size=7), st.text("abc", max_size=7), EDIT_KINDS, st.text("abc"))
def test_edit_script_length_equals_the_recursive_edit_distance(old, new, kinds, allowed_tokens):
    script = find_minimal_edit_script(
        old, new, kinds, 14, lambda operation: operation.new in allowed_tokens or not operation.new
    )
    assert (inf if script is None else len(script)) == compute_edit_distance(old, new, kinds, allowed_tokens)


def test_edit_script_of_long_lists_skips_equal_tokens_in_few_reads():
    class CountingList(list):
        read_count = 0

        def __getitem__(self, index):
            self.read_count += 1
            return super().__getitem__(index)

    old = CountingList(map(str, range(100_000)))
    new = ["x", *list(old)[:60_000], "y", *list(old)[60_001:]]
    assert find_minimal_edit_script(old, new, ("insert", "replace"), 2) == [Operation("", "x"), Operation("60000", "y")]
    assert old.read_count < 200
