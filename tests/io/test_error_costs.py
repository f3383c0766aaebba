import pytest

from ol_jax.errors import InputError
from ol_jax.io.costs import read_error_costs

CLASSES = ("ill", "well")
HEADER = "truth,prediction,cost\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "ill,well,500.5\nwell,ill,20\n",
        "\ufeffCost;Prediction;Truth\r\n500,5 €;Well;ill\r\n20 €;ill;well\r\n0 €;ill;ill\r\n",
        '{"well": {"ill": 20}, "ill": {"well": 500.5, "ill": 0}}',
    ],
)
def test_rows_are_the_truth_and_columns_the_prediction(write, text):
    assert read_error_costs(write(text), CLASSES).tolist() == [[0, 500.5], [20, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "ill,well,5\n", "no cost for predicting 'ill' when the truth is 'well'"),
        (HEADER + "ill,well,5\nwell,sick,1\n", "line 3: there is no class 'sick'"),
        (HEADER + "ill,well,5\nwell,ill,-1\n", "from 0 up"),
        (HEADER + "ill,well,5\nwell,ill,\n", "missing"),
        (HEADER + "ill,well,5\nill,well,6\n", "already"),
        (HEADER + "ill,ill,5\n", "must cost 0"),
        (HEADER + "ill,well,0\nwell,ill,0\n", "no mistake costs anything"),
        ("class,ill,well\nill,0,5\nwell,1,0\n", "needs the columns"),
        ("[[0, 5], [1, 0]]", "must map each truth"),
        ('{"ill": {"well": "dear"}}', "plain number"),
    ],
)
def test_what_is_unclear_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        read_error_costs(write(text), CLASSES)
