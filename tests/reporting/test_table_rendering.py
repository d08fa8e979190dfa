from rankbench.reporting.table_rendering import to_csv


def test_to_csv_formula_string_is_quoted():
    assert to_csv([{"name": "=1+1", "shift": -2.5}]) == "name,shift\n'=1+1,-2.5\n"
