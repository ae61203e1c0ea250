"""A small convolutional network, with or without a memory."""

import itertools
import math
from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.core.settings import Setting, as_count, check_settings
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.networks.base import Network
from pola_eqx.networks.initialization import gru_cell, linear
from pola_eqx.networks.layout import Part, pieces
from pola_eqx.networks.spaces import ObservationSpace

KERNEL = 3


class Convolution(eqx.Module):
    """A 3 × 3 convolution with zero padding, over an image whose channels come last."""

    layer: eqx.nn.Linear
    stride: int = eqx.field(static=True)

    def __call__(
        self, image: Float[Array, "height width channel"]
    ) -> Float[Array, "new_height new_width new_channel"]:
        # As one product with the patches. On a CPU, the derivatives of XLA's own convolution are
        # slower.
        (height, width, _), step = image.shape, self.stride
        padded = jnp.pad(image, ((1, 1), (1, 1), (0, 0)))
        shifted = [
            padded[row : row + height : step, column : column + width : step]
            for row, column in itertools.product(range(KERNEL), repeat=2)
        ]
        outputs = jnp.concatenate(shifted, axis=-1) @ self.layer.weight.T
        return outputs if self.layer.bias is None else outputs + self.layer.bias[None, None]


class CNN(Network):
    """Convolutions over each image, a hidden layer, a GRU if `recurrent`, and a linear head.

    An image is any array of the observation with two axes or more: height, width, and then the
    channels. The other arrays join the convolutions' features at the hidden layer. Every layer
    before the GRU ends in a ReLU.

    Args:
        observation_space: The space of its inputs. It must be from `ObservationSpace.like`.
        outputs: The number of outputs for a policy, and 1 for a critic.
        key: Draws the first weights.

    Attributes:
        convolutions: The layers for each image.
        encoder: The hidden layer.
        cell: The recurrent cell, whose state is the memory, if there is one.
        head: The layer that gives the outputs.
    """

    convolutions: tuple[tuple[Convolution, ...], ...]
    encoder: eqx.nn.Linear
    cell: eqx.nn.GRUCell | None
    head: eqx.nn.Linear
    observation_space: ObservationSpace = eqx.field(static=True)
    pixel_scale: float = eqx.field(static=True)

    def __init__(
        self,
        observation_space: ObservationSpace,
        outputs: int,
        *,
        channels: Annotated[int, Setting("Channels of each convolution.", minimum=1)] = 16,
        depth: Annotated[int, Setting("Number of convolutions.", minimum=1, maximum=16)] = 1,
        stride: Annotated[int, Setting("Stride of each convolution.", 1, KERNEL)] = 1,
        hidden: Annotated[int, Setting("Units in the hidden layer and the GRU.", minimum=1)] = 64,
        recurrent: Annotated[bool, Setting("Give it a memory, by a GRU.")] = False,
        pixel_scale: Annotated[float, Setting("Divides the images: 255 for colours.", 1e-6)] = 1.0,
        key: PRNGKeyArray,
    ) -> None:
        sizes = {"channels": channels, "depth": depth, "stride": stride, "hidden": hidden}
        check_settings(CNN, sizes | {"pixel_scale": pixel_scale})
        channels, depth, stride, hidden = map(as_count, sizes.values())
        layout = observation_space.layout or ()
        if not (images := list(filter(_is_image, layout))):
            raise SettingError("kind", "a CNN needs a game that shows an image: use 'mlp' or 'gru'")
        encoder_key, cell_key, head_key, *image_keys = jax.random.split(key, 3 + len(images))

        def layers(image: Part, key: PRNGKeyArray) -> tuple[Convolution, ...]:
            inputs = [math.prod(image.shape[2:]), *[channels] * (depth - 1)]
            return tuple(
                Convolution(linear(KERNEL**2 * size, channels, key), stride)
                for size, key in zip(inputs, jax.random.split(key, depth), strict=True)
            )

        def features(part: Part) -> int:
            if not _is_image(part):
                return part.size
            return channels * math.prod(-(-side // stride**depth) for side in part.shape[:2])

        self.convolutions = tuple(map(layers, images, image_keys))
        self.encoder = linear(sum(map(features, layout)), hidden, encoder_key)
        self.cell = gru_cell(hidden, hidden, cell_key) if recurrent else None
        self.head = linear(hidden, as_count(outputs), head_key)
        self.observation_space, self.pixel_scale = observation_space, float(pixel_scale)

    def initial_memory(self) -> Float[Array, " hidden"] | None:
        return None if self.cell is None else jnp.zeros(self.cell.hidden_size)

    def __call__(
        self, memory: Float[Array, " hidden"] | None, observation: Float[Array, " feature"]
    ) -> tuple[Float[Array, " hidden"] | None, Float[Array, " output"]]:
        hidden = jax.nn.relu(self.encoder(self._features(observation)))
        if self.cell is not None and memory is not None:
            memory = hidden = self.cell(hidden, memory)
        return memory, self.head(hidden)

    def _check_space(self, role: str, space: ObservationSpace) -> None:
        own, shown = _shapes(self.observation_space), _shapes(space)
        if own != shown:
            raise AxisError(f"the {role} was made for arrays of {own}, but this game shows {shown}")

    def _features(self, observation: Float[Array, " feature"]) -> Float[Array, " convolved"]:
        features, stacks = [], iter(self.convolutions)
        for piece in pieces(self.observation_space.layout or (), observation):
            if piece.ndim >= 2:
                piece = piece.reshape(*piece.shape[:2], -1) / self.pixel_scale
                for convolution in next(stacks):
                    piece = jax.nn.relu(convolution(piece))
            features.append(piece.ravel())
        return jnp.concatenate(features)


def _is_image(part: Part) -> bool:
    return len(part.shape) >= 2


def _shapes(space: ObservationSpace) -> list[tuple[int, ...]]:
    return [part.shape for part in space.layout or ()] or [(space.size,)]
