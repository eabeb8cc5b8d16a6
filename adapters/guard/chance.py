"""Noticing that a model and a benchmark do not number their classes alike."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from scipy.special import bdtrc
from torch import Tensor

from adapters.errors import AdaptersError, caution

SHOWN = 4  # classes, in a message


def is_at_chance(predictions: Tensor, labels: Tensor) -> bool:
    """Whether the predictions are right no more often than the same ones shuffled would be."""
    size, count = int(max(predictions.max(), labels.max())) + 1, len(labels)
    by_chance = int((predictions.bincount(minlength=size) * labels.bincount(minlength=size)).sum()) / count**2
    accuracy = int((predictions == labels).sum()) / count
    return by_chance < 1 and accuracy <= by_chance + 2 * math.sqrt(by_chance * (1 - by_chance) / count)


def is_suspect(predictions: Tensor, labels: Tensor) -> bool:
    return is_at_chance(predictions, labels) or bool(permutation(predictions, labels))


def question(domain: str, classes: Sequence[str], labels: Tensor, plain: Tensor, methods: Tensor) -> None:
    """Refuse, or caution. If the plain model is at chance, a method's statistics may still bring out the order."""
    is_lost = is_at_chance(plain, labels)
    if moves := permutation(plain, labels) or (permutation(methods, labels) if is_lost else {}):
        pairs = [f"{classes[label]} as output {output}, not {label}" for label, output in sorted(moves.items())]
        more = f"; and {len(pairs) - SHOWN:,} more" if len(pairs) > SHOWN else ""
        remedy = "List the model's classes in its own order, in classes.txt beside --weights, or mend the labels."
        if {output - label for label, output in moves.items()} in ({1}, {-1}):
            remedy = "The labels seem to be off by one. Check where they count from."
        raise AdaptersError(
            f"The model's classes are in another order than the labels of {domain}. "
            f"It answers {'; '.join(pairs[:SHOWN])}{more}.\n{remedy}"
        )
    if is_lost:
        caution(advice(domain, plain, labels))


def advice(domain: str, predictions: Tensor, labels: Tensor) -> str:
    hits = {shift: int((predictions + shift == labels).sum()) for shift in (0, 1, -1)}
    shift = max(hits, key=hits.__getitem__)
    cause = "Unless the images are that hard, check that the labels' order (streams inspect --json) is the model's."
    if shift and not is_at_chance((predictions + shift).clamp(min=0), labels):
        cause = f"The labels seem to be off by one: they match its predictions {shift:+d}. Check where they count from."
    return f"The unadapted model is at chance on {domain} ({100 * hits[0] / len(labels):.1f}%). {cause}"


def permutation(predictions: Tensor, labels: Tensor) -> dict[int, int]:
    """The output that each misplaced class has, if that is beyond doubt.

    Under a strong shift many classes fall to the same few outputs. Only another order gives each one of its own.
    """
    answers: dict[int, Counter[int]] = defaultdict(Counter)
    for label, output in zip(labels.tolist(), predictions.tolist(), strict=True):
        answers[label][output] += 1
    if shifted := _shifted(answers):
        return shifted
    missed = [label for label, counts in answers.items() if counts[label] < max(counts.values())]
    moves = _moves(answers, missed)

    def share(group: Sequence[int]) -> float:
        return sum(answers[label][moves[label]] for label in group) / sum(answers[label].total() for label in group)

    def is_beyond_luck(group: Sequence[int]) -> bool:
        wins, losses = (sum(answers[c][moves[c] if moved else c] for c in group) for moved in (True, False))
        return bdtrc(wins - 1, wins + losses, 0.5) < 1e-3 / len(answers)

    # Among many classes a few links of a long cycle are always missing.
    if len(moves) >= len(missed) / 2 + math.sqrt(len(missed)) > 4 and share([*moves]) >= 1 / 3:
        return moves if is_beyond_luck([*moves]) else {}
    cycles = (cycle for cycle in _cycles(moves) if share(cycle) >= 1 / 2 and is_beyond_luck(cycle))
    return {label: moves[label] for cycle in cycles for label in cycle}


def _shifted(answers: dict[int, Counter[int]]) -> dict[int, int]:
    """Labels that count from 1, which show even with one image a class."""
    total, right = sum(map(Counter.total, answers.values())), sum(counts[label] for label, counts in answers.items())
    for shift in (1, -1):
        won = [label for label, counts in answers.items() if counts[label + shift] > counts[label]]
        hits = sum(counts[label + shift] for label, counts in answers.items())
        if len(won) >= max(8, len(answers) / 4) and hits >= max(16, 4 * right, total / 4):
            return {label: label + shift for label in sorted(won)}
    return {}


def _moves(answers: dict[int, Counter[int]], missed: list[int]) -> dict[int, int]:
    """Each missed class's usual answer, if that is its own far more than other classes', and no recognised class's."""
    given = Counter(output for counts in answers.values() for output in counts.elements())
    total, recognised = given.total(), answers.keys() - missed
    claims = []
    for label in missed:
        counts = answers[label]
        ((output, count),), size = counts.most_common(1), counts.total()
        elsewhere = (given[output] - count + 1) / (total - size + len(answers))
        is_its_own = bdtrc(count - 1, size, elsewhere) < 0.05 / len(answers)
        if is_its_own and count > 2 * counts[label] and output not in recognised:
            claims.append((count / size, output, label))
    return {label: output for output, label in {output: label for _, output, label in sorted(claims)}.items()}


def _cycles(moves: dict[int, int]) -> list[list[int]]:
    cycles, left = [], dict(moves)
    while left:
        chain = [next(iter(left))]
        while chain[-1] in left:
            chain.append(left.pop(chain[-1]))
        if chain[-1] == chain[0]:
            cycles.append(chain[:-1])
    return cycles
