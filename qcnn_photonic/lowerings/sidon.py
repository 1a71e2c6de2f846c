"""A Sidon set's marks have differences that are all distinct modulo a period, which is kept short here."""

from functools import cache
from itertools import count, product

# Singer's perfect difference sets of order q have q + 1 marks and the period q² + q + 1. `_singer` makes those
# of prime order. These are the other orders that a chip of today can use.
_KNOWN = {
    0: (0,),
    1: (0, 1),
    4: (0, 1, 4, 14, 16),
    8: (0, 1, 3, 7, 15, 31, 36, 54, 63),
    9: (0, 1, 3, 9, 27, 49, 56, 61, 77, 81),
}


@cache
def sidon_set(size: int) -> tuple[tuple[int, ...], int]:
    """Return `size` marks and their period."""
    q = _order(size)
    return (_KNOWN.get(q) or _singer(q))[:size], sidon_period(size)


def sidon_period(size: int) -> int:
    """The period of `sidon_set(size)`, which is odd, without the search for its marks."""
    q = _order(size)
    return q * q + q + 1


def _order(size: int) -> int:
    return next(q for q in count(size - 1) if q in _KNOWN or all(q % d for d in range(2, q)))


def _singer(q: int) -> tuple[int, ...]:
    # The zeros of a third-order recurrence modulo q are such a set, if its polynomial is primitive.
    period = q * q + q + 1
    for a, b, c in product(range(q), range(q), range(1, q)):
        terms = [0, 0, 1]
        while len(terms) < period:
            terms.append((a * terms[-1] + b * terms[-2] + c * terms[-3]) % q)
        marks = tuple(i for i, term in enumerate(terms) if term == 0)
        if len(marks) == q + 1 and len({(i - j) % period for i in marks for j in marks}) == period:
            return marks
    raise AssertionError("Every prime has a primitive cubic.")
