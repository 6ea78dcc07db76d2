"""Made-up text with the size and texture of what agents send. No model ever reads it."""

from random import Random

from proxy.exact import Json


def _words(text: str) -> list[str]:
    return text.split()


_NOUNS = _words("""
    order invoice parcel customer refund basket coupon address payment carrier warehouse label
    receipt account session price stock supplier return shipment currency discount ticket batch
""")
_VERBS = _words("check load update cancel merge record confirm reserve release compare send split")
_QUALITIES = _words("pending latest original partial overdue current matching earlier expired")
_CITIES = _words("Lyon Porto Leeds Ghent Turin Malmo Graz Cork Bergen Brno")
_STATUSES = _words("paid packed shipped delivered returned")


def prose(rng: Random, sentences: int) -> str:
    return " ".join(_sentence(rng) for _ in range(sentences))


def source_code(rng: Random, functions: int) -> str:
    lines = "\n".join(_function(rng) for _ in range(functions)).splitlines()
    return "\n".join(f"{number:>5}\t{line}" for number, line in enumerate(lines, 1))


def path(rng: Random) -> str:
    return f"shop/{rng.choice(_NOUNS)}s/{name(rng)}.py"


def name(rng: Random) -> str:
    return f"{rng.choice(_VERBS)}_{rng.choice(_NOUNS)}"


def matches(rng: Random, count: int) -> str:
    lines = (f"{path(rng)}:{rng.randint(1, 400)}: {name(rng)}(db, key)" for _ in range(count))
    return "\n".join(lines)


def suite_output(rng: Random, failures: int = 0) -> str:
    lines = [f"tests/test_{name(rng)}.py {'.' * rng.randint(2, 30)}" for _ in range(14)]
    lines += [f"FAILED test_{name(rng)}: {_sentence(rng)}" for _ in range(failures)]
    return "\n".join([*lines, f"{rng.randint(180, 240)} passed, {failures} failed"])


def tool(rng: Random, tool_name: str, sentences: int) -> Json:
    nouns = rng.sample(_NOUNS, 3)
    properties = {noun: {"type": "string", "description": _sentence(rng)} for noun in nouns}
    return {
        "name": tool_name,
        "description": prose(rng, sentences),
        "input_schema": {"type": "object", "properties": properties},
    }


def order_rows(rng: Random, count: int) -> list[Json]:
    return [
        {
            "order_id": rng.randint(100_000, 999_999),
            "status": rng.choice(_STATUSES),
            "city": rng.choice(_CITIES),
            "items": rng.randint(1, 9),
            "total": rng.randint(500, 40_000) / 100,
            "gift": rng.random() < 0.1,
        }
        for _ in range(count)
    ]


def customer_record(rng: Random) -> Json:
    return {
        "customer_id": rng.randint(10_000, 99_999),
        "address": {"city": rng.choice(_CITIES), "postcode": str(rng.randint(10_000, 99_999))},
        "preferences": {noun: rng.random() < 0.5 for noun in rng.sample(_NOUNS, 6)},
        "notes": [{"tags": rng.sample(_NOUNS, 2), "text": _sentence(rng)} for _ in range(3)],
    }


def _sentence(rng: Random) -> str:
    first, second = rng.sample(_NOUNS, 2)
    return (
        f"{rng.choice(_VERBS).capitalize()} the {rng.choice(_QUALITIES)} {first}"
        f" {rng.choice(('before', 'after', 'when', 'unless'))} you {rng.choice(_VERBS)}"
        f" its {second}."
    )


def _function(rng: Random) -> str:
    noun, field = rng.sample(_NOUNS, 2)
    return (
        f"def {name(rng)}(db, {noun}_id):\n"
        f'    """{_sentence(rng)}"""\n'
        f"    {noun} = db.{noun}s.get({noun}_id)\n"
        f"    if {noun}.{field} is None or {noun}.is_{rng.choice(_QUALITIES)}:\n"
        f'        raise LookupError(f"no {field} for {{{noun}_id}}")\n'
        f"    return {name(rng)}(db, {noun}.{field}, limit={rng.randint(2, 500)})\n"
    )
