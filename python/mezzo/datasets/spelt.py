"""Numbers in words, for a translation model that is given no data."""

import random

from mezzo.datasets.pairs import Pair, hold_out

_GERMAN_SMALL = (
    "null ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn fünfzehn "
    "sechzehn siebzehn achtzehn neunzehn"
)
_GERMAN_TENS = "zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig"
_ENGLISH_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_ENGLISH_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"


def _spelt(number: int) -> Pair:
    for size, names in ((1000, ("tausend", "thousand")), (100, ("hundert", "hundred"))):
        if number >= size:
            many, rest = divmod(number, size)
            parts = [_spelt(many), names, *([_spelt(rest)] if rest else [])]
            return " ".join(part[0] for part in parts), " ".join(part[1] for part in parts)
    if number < 20:
        return _GERMAN_SMALL.split()[number], _ENGLISH_SMALL.split()[number]
    tens, ones = divmod(number, 10)
    german, english = _GERMAN_TENS.split()[tens - 2], _ENGLISH_TENS.split()[tens - 2]
    if ones == 0:
        return german, english
    return f"{_spelt(ones)[0]} und {german}", f"{english} {_spelt(ones)[1]}"


def spelt_numbers() -> dict[str, list[Pair]]:
    """German numbers, in parts, and English ones. German says the ones before the tens."""
    draw = random.Random(0)
    numbers = dict.fromkeys(draw.randrange(10 ** draw.randint(2, 6)) for _ in range(9000))
    return hold_out({"train": [_spelt(number) for number in numbers]})
