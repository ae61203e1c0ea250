"""How much arithmetic a compiled program does, and how fast this machine can do it."""

import math
import re
import timeit

import jax
import jax.numpy as jnp

_INSTRUCTION = re.compile(r"%(\S+) = \w+\[([\d,]*)\]")
_PRODUCT = re.compile(r" dot\(%([^,]+),.*lhs_contracting_dims=\{([\d,]*)\}")


def product_flops(hlo: str) -> int:
    """The operations in the matrix products of an optimised program, recomputed ones included.

    XLA's own count takes each loop once. Here only a loop of unknown length does, such as that
    over the updates of one call.
    """
    shapes = {name: _numbers(sizes) for name, sizes in _INSTRUCTION.findall(hlo)}
    bodies = dict(re.findall(r"^(ENTRY|%\S+) [^\n]*\{\n(.*?)^\}", hlo, re.DOTALL | re.MULTILINE))

    def flops(line: str) -> int:
        if (product := _PRODUCT.search(line)) and (result := _INSTRUCTION.search(line)):
            summed = math.prod(shapes[product[1]][axis] for axis in _numbers(product[2]))
            return 2 * math.prod(shapes[result[1]]) * summed
        if not (called := re.search(r"(?:body|calls|to_apply)=(%[\w.-]+)", line)):
            return 0
        known = re.search(r'known_trip_count":\{"n":"(\d+)"', line)
        trips = int(known[1]) if known else 1
        return trips * sum(map(flops, bodies[called[1]].splitlines()))

    return sum(map(flops, bodies["ENTRY"].splitlines()))


def peak_flops_per_second(side: int = 3072) -> float:
    """The rate of a large matrix product, at its best of five."""
    matrix, square = jnp.ones((side, side)), jax.jit(lambda matrix: matrix @ matrix)
    seconds = min(timeit.repeat(lambda: square(matrix).block_until_ready(), number=1, repeat=5))
    return 2 * side**3 / seconds


def _numbers(text: str) -> list[int]:
    return [int(each) for each in text.split(",") if each]
