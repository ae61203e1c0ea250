"""Working on as many agents at once as fit in a device's memory.

A CPU gains nothing from a wider batch, so there agents go one at a time, which needs least memory.
One agent's small products would leave most of an accelerator idle.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp

from pola_eqx.core.axes import agent_count, tree_index
from pola_eqx.core.compiling import array_bytes
from pola_eqx.core.loops import filter_map

Output = TypeVar("Output")

# The bytes that a chunk of agents may take. JAX keeps a traced function under this value too.
budget = jax.make_user_context(None)


def default_budget(memory_gb: float | None = None) -> int:
    """Return half of an accelerator's memory, or of `memory_gb` if that is less. A CPU has 0."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    allowed = math.inf if memory_gb is None else memory_gb * 1e9
    return int(min(statistics.get("bytes_limit", 0), allowed) / 2)


def map_in_chunks(body: Callable[[Any], Output], inputs: Any) -> Output:
    """`filter_map(body, inputs)` along an agent axis, with each chunk of agents under `vmap`."""
    agents = agent_count(inputs)
    chunks = math.ceil(agents / _max_chunk_size(body, inputs))
    if chunks == agents:
        return filter_map(body, inputs)
    size = math.ceil(agents / chunks)
    # Spare places repeat the first agents, since a smaller last chunk would be compiled apart.
    places = jnp.arange(chunks * size).reshape(chunks, size) % agents
    outputs = filter_map(lambda chunk: eqx.filter_vmap(body)(tree_index(inputs, chunk)), places)
    return jax.tree.map(
        lambda leaf: jax.lax.collapse(leaf, 0, 2)[:agents] if eqx.is_array(leaf) else leaf, outputs
    )


def _max_chunk_size(body: Callable[[Any], Any], inputs: Any) -> int:
    available = default_budget() if budget.value is None else budget.value
    if not available:
        return 1
    # The compiler reuses buffers, so the sum of all the arrays is more than an agent needs.
    program, _, _ = eqx.filter_make_jaxpr(body)(tree_index(inputs, 0))
    return max(1, available // max(1, sum(array_bytes(program.jaxpr))))
