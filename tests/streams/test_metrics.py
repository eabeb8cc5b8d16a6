import pytest

from streams import StreamsError, all_acc, evaluation_steps, pear


def test_all_acc_and_pear():
    assert all_acc([30, 20, 10]) == 20
    assert pear([30, 20, 10]) == 50


@pytest.mark.parametrize("accuracy", [0, 0.1, 47.3])
def test_a_flat_curve_has_no_reduction(accuracy):
    assert pear([accuracy] * 20) == 0


def test_evaluation_steps_are_even_and_end_with_the_stream():
    assert evaluation_steps(100, 5) == [20, 40, 60, 80, 100]
    assert evaluation_steps(10, 3) == [4, 7, 10]
    assert evaluation_steps(3) == [1, 2, 3]


@pytest.mark.parametrize("accuracies", [[], [float("nan")], [-1]])
def test_bad_accuracies_are_refused(accuracies):
    with pytest.raises(StreamsError):
        all_acc(accuracies)
