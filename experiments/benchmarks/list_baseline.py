"""POLA the usual way: a list of agents, Python loops and a static agent number.

It is what the scaling benchmark compares with. It draws the library's random numbers but shares
none of its formulas, so the tests also hold the library to it. Episodes never end here, and
the optimiser restarts at each update.
"""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx import POLA, Agent, Game, Network, Sampled
from pola_eqx.estimators.episodes import draw_randomness

Scalar = Float[Array, ""]
Rounds = Float[Array, "round episode"]


class Batch(eqx.Module):
    observations: Float[Array, "round+1 episode agent feature"]
    actions: Int[Array, "round episode agent"]
    rewards: Float[Array, "round episode agent"]


def blank_memories(network: Network, episodes: int) -> PyTree[Array]:
    return jax.vmap(network.initial_memory, axis_size=episodes)()


def run(network: Network, observations: Float[Array, "round episode feature"]) -> Array:
    memories = blank_memories(network, observations.shape[1])
    return jax.lax.scan(lambda m, seen: jax.vmap(network)(m, seen), memories, observations)[1]


def sample(
    game: Game, policies: list[Network], shaper: int, episodes: int, key: PRNGKeyArray
) -> Batch:
    def play_round(carry: tuple, randomness: tuple) -> tuple[tuple, tuple]:
        (states, memories), (noise, keys) = carry, randomness
        seen, actions, next_memories = jax.vmap(game.observe)(states), [], []
        for seat, policy in enumerate(policies):
            memory, logits = jax.vmap(policy)(memories[seat], seen[:, seat])
            actions.append(jnp.argmax(logits + noise[(seat - shaper) % game.agents].T, axis=-1))
            next_memories.append(memory)
        joint = jnp.stack(actions, axis=1)
        result = jax.vmap(game.step)(states, joint, keys)
        return (result.state, next_memories), (seen, joint, result.rewards)

    noise, keys = draw_randomness(game, episodes, key)
    start = jax.vmap(game.reset)(keys[0]), [blank_memories(p, episodes) for p in policies]
    (states, _), (seen, actions, rewards) = jax.lax.scan(play_round, start, (noise, keys[1:]))
    return Batch(jnp.concatenate([seen, jax.vmap(game.observe)(states)[None]]), actions, rewards)


def log_policy(policy: Network, batch: Batch, seat: int) -> Float[Array, "round episode action"]:
    return jax.nn.log_softmax(run(policy, batch.observations[:-1, :, seat]))


def taken(log_probs: Float[Array, "round episode action"], batch: Batch, seat: int) -> Rounds:
    return jnp.take_along_axis(log_probs, batch.actions[:, :, seat, None], axis=-1)[..., 0]


def to_go(terms: Rounds, discount: Scalar, tail: Float[Array, " episode"]) -> Rounds:
    return jax.lax.scan(
        lambda s, x: (x + discount * s, x + discount * s), tail, terms, reverse=True
    )[1]


def box(x: Rounds) -> Rounds:
    return jnp.exp(x - stop_gradient(x))


def loss(
    networks: tuple[Network, Network | None],
    seat: int,
    batch: Batch,
    others_log_prob: Rounds,
    anchor: Network,
    beta: Scalar,
    settings: Sampled,
) -> Scalar:
    """One agent's policy loss, penalty and critic loss together."""
    (policy, critic), gamma = networks, settings.discount
    new, old = log_policy(policy, batch, seat), log_policy(anchor, batch, seat)
    p, q = (new, old) if settings.reverse_kl else (old, new)
    penalty = beta * (jnp.exp(p) * (p - q)).sum(-1).mean()

    joint, rewards = others_log_prob + taken(new, batch, seat), batch.rewards[:, :, seat]
    so_far, discounts = jnp.cumsum(joint, axis=0), gamma ** jnp.arange(len(rewards), dtype=float)
    if critic is None:
        return penalty - (discounts[:, None] * box(so_far) * rewards).sum(0).mean()
    values = run(critic, batch.observations[:, :, seat])[..., 0]
    fixed = stop_gradient(values)
    errors = rewards + gamma * fixed[1:] - fixed[:-1]
    advantages = to_go(errors, gamma * settings.gae_lambda, jnp.zeros_like(fixed[-1]))
    gain = discounts[:, None] * (box(so_far) - box(so_far - joint)) * advantages
    misfit = (to_go(rewards, gamma, fixed[-1]) - values[:-1]) ** 2
    return penalty + (misfit - gain).sum(0).mean()


def play(
    game: Game, learner: POLA, policies: list[Network], shaper: int, key: PRNGKeyArray
) -> tuple[Batch, list[Rounds]]:
    """A batch, and for each agent the log-probability of everyone else's actions."""
    assert isinstance(learner.estimator, Sampled)
    batch = sample(game, stop_gradient(policies), shaper, learner.estimator.batch, key)
    own = [taken(log_policy(p, batch, seat), batch, seat) for seat, p in enumerate(policies)]
    total = jnp.stack(own).sum(0)
    return batch, [total - log_prob for log_prob in own]


def shaping_loss(
    networks: tuple[Network, Network | None],
    game: Game,
    learner: POLA,
    agents: list[Agent],
    shaper: int,
    keys: Array,
) -> Scalar:
    settings = learner.estimator
    assert isinstance(settings, Sampled)
    policies, critics = [a.policy for a in agents], [a.critic for a in agents]
    policies[shaper] = networks[0]
    for step in range(learner.inner_steps):
        batch, others = play(game, learner, policies, shaper, keys[step])
        for seat in range(game.agents):
            if seat == shaper:
                continue
            now, anchor = (policies[seat], critics[seat]), agents[seat].policy
            slope = jax.grad(loss)(
                now, seat, batch, others[seat], anchor, learner.inner_beta, settings
            )
            policies[seat] = jax.tree.map(lambda w, g: w - learner.inner_rate * g, now[0], slope[0])
            if learner.inner_critic_learns:
                critics[seat] = jax.tree.map(
                    lambda w, g: w - learner.critic_rate * g, now[1], slope[1]
                )
    batch, others = play(game, learner, policies, shaper, keys[-1])
    anchor = agents[shaper].policy
    return loss(networks, shaper, batch, others[shaper], anchor, learner.outer_beta, settings)


@eqx.filter_jit  # `shaper` is a Python int, so each agent compiles its own program
def update_agent(
    game: Game, learner: POLA, agents: list[Agent], shaper: int, key: PRNGKeyArray
) -> Agent:
    steps = learner.outer_steps
    schedule = optax.linear_schedule(
        learner.outer_rate, learner.outer_rate * (1 - learner.outer_rate_decay), steps
    )
    make = getattr(optax, str(learner.optimizer))
    optimizers = make(schedule), make(learner.critic_rate)

    def outer_step(carry: tuple, keys: Array) -> tuple[tuple, None]:
        networks, states = carry
        slopes = jax.grad(shaping_loss)(networks, game, learner, agents, shaper, keys)
        changes, states = zip(
            *(o.update(slopes[i], states[i]) for i, o in enumerate(optimizers)), strict=True
        )
        return (eqx.apply_updates(networks, changes), states), None

    networks = agents[shaper].policy, agents[shaper].critic
    states = tuple(optimizer.init(networks[i]) for i, optimizer in enumerate(optimizers))
    keys = jax.random.split(key, (steps, learner.inner_steps + 1))
    ((policy, critic), _), _ = jax.lax.scan(outer_step, (networks, states), keys)
    return dataclasses.replace(agents[shaper], policy=policy, critic=critic)


def update(game: Game, learner: POLA, agents: list[Agent], key: PRNGKeyArray) -> list[Agent]:
    """One update of every agent."""
    updated = list(agents)
    for shaper, shaper_key in enumerate(jax.random.split(key, game.agents)):
        faced = updated if learner.order == "turns" else agents
        updated[shaper] = update_agent(game, learner, faced, shaper, shaper_key)
    return updated
