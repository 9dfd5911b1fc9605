"""Prints golden_noise.inc: the noise of logitd.v1 in whole numbers and 50-digit decimals."""

from decimal import Decimal, getcontext

WORD = 2**32
ALL_ONES = 2**64 - 1
GROUP = 64
BASE = {"seed": 1, "offset": 2, "stream": 3, "purpose": 0, "draw": 0, "token": 5}
CHANGES = {
    "seed": [0, 2**32 + 1, ALL_ONES],
    "offset": [0, 2**32 + 2, ALL_ONES],
    "stream": [0, 2**32 + 3, ALL_ONES],
    "purpose": [1, 2],
    "draw": [1, 1023],
    "token": [0, 4, 63, 64, 128, 65_541, 4_194_303],
}


def philox(counter: list[int], key: list[int]) -> list[int]:
    for step in range(10):
        high0, low0 = divmod(0xD2511F53 * counter[0], WORD)
        high1, low1 = divmod(0xCD9E8D57 * counter[2], WORD)
        key0 = (key[0] + step * 0x9E3779B9) % WORD
        key1 = (key[1] + step * 0xBB67AE85) % WORD
        counter = [high1 ^ counter[1] ^ key0, low1, high0 ^ counter[3] ^ key1, low0]
    return counter


def halves(value: int) -> list[int]:
    return [value % WORD, value // WORD]


def bits(at: dict[str, int], index: int, level: int) -> int:
    """The 64 bits of a group (level 0) or a token (level 1)."""
    row = philox(halves(at["offset"]) + halves(at["stream"]), halves(at["seed"]))
    tag = level * 2**24 + at["purpose"] * 2**16 + at["draw"]
    words = philox([index // 2, tag, *row[2:]], row[:2])
    low, high = words[2:] if index % 2 else words[:2]
    return high * WORD + low


def exponential(random_bits: int) -> Decimal:
    return -(1 - (random_bits // 2**12 + Decimal("0.5")) / 2**52).ln()


def line(at: dict[str, int]) -> str:
    group_bits = bits(at, at["token"] // GROUP, 0)
    token_bits = bits(at, at["token"], 1)
    wait = exponential(group_bits) / GROUP
    if at["token"] % GROUP != group_bits % GROUP:
        wait += exponential(token_bits)
    return (
        "{{{{{seed:#x}, {offset:#x}, {stream:#x}}}, {purpose}, {draw}, {token}, ".format(**at)
        + f"{group_bits:#018x}, {token_bits:#018x}, {float(-wait.ln())!r}}},"
    )


def main() -> None:
    getcontext().prec = 50
    print("// Made by make_golden_noise.py. These values are public behaviour and never change.")
    print(line(BASE))
    print(line(BASE | {"token": bits(BASE, 0, 0) % GROUP}))
    for name, values in CHANGES.items():
        for value in values:
            print(line(BASE | {name: value}))


if __name__ == "__main__":
    main()
