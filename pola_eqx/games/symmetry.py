"""Testing whether a game treats its seats alike, by its payoffs or by play."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, Shaped

from pola_eqx.games.base import Flag, Game, as_state, bool_unless_traced
from pola_eqx.games.shapes import checked_masks, checked_observations, random_actions

PROFILES = 4  # of random policies, which differ from agent to agent
SHIFTS = 0, 0, 1, 1  # each episode is played twice in both seatings, to see what chance does
ROUNDING = 1e-4  # relative to the largest value
# If the signs of differences d are fair coins, then |sum(d)| > t sqrt(sum(d²)) has a chance below
# 2 exp(-t² / 2), whatever their sizes (Hoeffding's inequality). For this t, that is 5e-11.
THRESHOLD = 7

Totals = dict[str, Float[Array, "*play value"]]


def pays_seats_alike(
    rewards: Callable[..., Array], *cases: Shaped[ArrayLike, "case agent"]
) -> Flag:
    """Test that each case's `rewards` move round the table with its arguments."""

    def paid(shift: Int[Array, ""]) -> Float[Array, "case agent"]:
        moved = (jnp.roll(each, shift, axis=1) for each in cases)
        return jnp.roll(jax.vmap(rewards)(*moved), -shift, axis=1)

    with jax.ensure_compile_time_eval():
        by_shift = jax.vmap(paid)(jnp.arange(jnp.shape(cases[0])[1]))
        return bool_unless_traced(jnp.allclose(by_shift, by_shift[:1], atol=1e-6))


def asymmetries(game: Game, rounds: int) -> list[str]:
    """Name the outcomes that change when everyone moves up a seat, and acts as before.

    Each agent's running totals are compared after every round: episode by episode where chance
    plays no part in them, and otherwise by their means.
    """
    episodes = max(64, 512 // game.agents)
    policy_key, reset_key, play_key = jax.random.split(jax.random.key(0), 3)
    outputs = 1.5 * jax.random.normal(policy_key, (PROFILES, game.agents, game.actions))
    outputs = jnp.repeat(outputs, episodes, axis=0)
    plays = len(SHIFTS), len(outputs)

    def seated(shift: Int[Array, ""]) -> Game:
        return game.at_table(jnp.roll(jnp.arange(game.agents), shift))

    def start(shift: Int[Array, ""], key: PRNGKeyArray) -> tuple:
        return as_state(seated(shift).reset(key)), jnp.array(True)

    def step(
        shift: Int[Array, ""], now: tuple, key: PRNGKeyArray, policies: tuple
    ) -> tuple[tuple, Totals]:
        (state, live), table = now, seated(shift)
        masks = _rolled(checked_masks(table, state), -shift)
        result = table.step(state, _rolled(random_actions(game, masks, *policies), shift), key)
        outcomes = {
            "rewards": [_rolled(result.rewards, -shift)],
            "observations": [_rolled(checked_observations(table, state), -shift)],
            "masks": jax.tree.leaves(masks),
            "episodes' lengths": [jnp.ones(1)],
        }
        return (result.state, live if result.done is None else live & ~result.done), {
            name: jnp.where(live, jnp.concatenate([x.ravel() for x in parts], dtype=float), 0)
            for name, parts in outcomes.items()
            if parts
        }

    def step_all(now: tuple, key: PRNGKeyArray) -> tuple[tuple, Totals]:
        game_key, action_key = jax.random.split(key)
        policies = jax.random.split(action_key, len(outputs)), outputs
        each = jax.vmap(jax.vmap(step, (None, 0, 0, 0)), (0, 0, 0, None))
        return each(jnp.array(SHIFTS), now, jax.random.split(game_key, plays), policies)

    def compare_round(carry: tuple, key: PRNGKeyArray) -> tuple[tuple, dict[str, Array]]:
        now, outcomes = step_all(carry[0], key)
        totals = jax.tree.map(jnp.add, carry[1], outcomes)
        return (now, totals), jax.tree.map(_compare, totals)

    @jax.jit
    def compare_rounds() -> dict[str, Bool[Array, "round 3"]]:
        start_all = jax.vmap(jax.vmap(start, (None, 0)))
        now = start_all(jnp.array(SHIFTS), jax.random.split(reset_key, plays))
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step_all, now, play_key)[1])
        return jax.lax.scan(compare_round, (now, zeros), jax.random.split(play_key, rounds))[1]

    found = {name: flags.any(0) for name, flags in jax.device_get(compare_rounds()).items()}
    return [
        name
        for name, (has_chance, differs, means_differ) in found.items()
        if (means_differ if has_chance else differs)
    ]


def _rolled(by_seat: PyTree[Array], shift: Int[Array, ""]) -> PyTree[Array]:
    return jax.tree.map(lambda x: jnp.roll(x, shift, axis=0), by_seat)


def _compare(totals: Float[Array, "4 episode value"]) -> Bool[Array, "3"]:
    """Three flags: chance changes a value, the seating does, and the seating changes a mean."""
    tolerance = ROUNDING * abs(totals).max() + 1e-6
    has_chance = (abs(totals[::2] - totals[1::2]) > tolerance).any()
    gaps = totals[:2].mean(0) - totals[2:].mean(0)
    gaps = jnp.where(abs(gaps) > tolerance, gaps, 0).reshape(PROFILES, -1, totals.shape[-1])

    def is_biased(*axes: int) -> Bool[Array, ""]:
        return (gaps.sum(axes) ** 2 > THRESHOLD**2 * (gaps**2).sum(axes)).any()

    return jnp.stack([has_chance, gaps.any(), is_biased(1) | is_biased(0, 1)])
