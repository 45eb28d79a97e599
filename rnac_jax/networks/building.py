"""New networks, from their settings."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from rnac_jax import keys
from rnac_jax.checks import Rule, check
from rnac_jax.distributions.product import count_outputs
from rnac_jax.interfaces import Env
from rnac_jax.networks.cells.catalogue import CELLS
from rnac_jax.networks.cells.flax_cell import FlaxCell
from rnac_jax.networks.cells.indrnn import ACTIVATIONS, SPREAD_SCALE
from rnac_jax.networks.cells.protocol import Design
from rnac_jax.networks.encoder import Encoder
from rnac_jax.networks.heads import ActorCriticHead, FrozenHead, LinearHead, gated_init
from rnac_jax.networks.modules import ENCODERS
from rnac_jax.networks.network import Network

MOST_UNITS = 8192

# The learners declare these settings with the same rules.
RULES = {
    "width": Rule(
        int,
        "Hidden units, m. Rec-NAC's lru has 32 to 256, by the task and the budget.",
        1,
        MOST_UNITS,
    ),
    "cell": Rule(
        str,
        "The recurrent cell; Rec-NAC's default is lru. In Python, also any flax cell.",
        choices=tuple(CELLS),
        method="initialize_carry",
    ),
    "encoder": Rule(
        str,
        "A network for the observation, before the cell. In Python, also any flax module.",
        choices=tuple(ENCODERS),
        optional=True,
        method="init_with_output",
    ),
    "activation": Rule(str, "The IndRNN's activation, ϱ: tanh.", choices=tuple(ACTIVATIONS)),
    "readout": Rule(
        str, "A learned head, or the paper's fixed signs c.", choices=("learned", "frozen")
    ),
    "head_width": Rule(
        int,
        "Gated units before a learned head: up to 32 with lru or continuous actions, else 0.",
        0,
        MOST_UNITS,
    ),
    "initialisation": Rule(
        str, "The IndRNN's: many time scales, or the paper's ±α.", choices=("spread", "symmetric")
    ),
    "recurrent_scale": Rule(float, "The largest first W, α: 1.35 spread, 0.9 symmetric.", 0),
    "flags": Rule(int, "Units of a spread that start as event flags: a quarter.", 0, MOST_UNITS),
    "standardise_inputs": Rule(bool, "Give real-valued observations mean 0 and spread 1."),
}


def make_network(
    key: Array,
    env: Env,
    width: int,
    *,
    readout: str = "frozen",
    initialisation: str = "symmetric",
    recurrent_scale: Array | float = 0.9,
    flags: int = 0,
    head_width: int = 0,
    cell: Any = "indrnn",
    encoder: Any = None,
    activation: str = "tanh",
    standardise_inputs: bool = False,
    outputs: int | None = None,
) -> Network:
    """A new network for `env`. The settings are `RecNAC`'s, and the defaults are the paper's.

    By default its outputs set a distribution over actions, so with discrete actions there is one
    for each, and it can be a critic's Q. With a learned head, `outputs=1` makes a critic's V.
    """
    given = locals()
    clean = check_design(env, {name: given[name] for name in RULES})
    width, flags, frozen = clean["width"], clean["flags"], readout == "frozen"
    if frozen and outputs is not None:
        raise ValueError(
            'the frozen read-out has an output for each action. Use readout="learned".'
        )
    is_spread = cell == "indrnn" and initialisation == "spread"
    key, layer_key = keys.split(key)
    network = _assemble(
        key,
        env,
        cell,
        Design(width, activation, initialisation, recurrent_scale, flags),
        FrozenHead if frozen else LinearHead,
        outputs,
        module=encoder,
        standardise=standardise_inputs,
        previous_action=not frozen,
        start_input=not frozen or (is_spread and flags > 0),  # it clears the flags
    )
    if frozen or not head_width:
        return network
    layer = gated_init(layer_key, network.width, clean["head_width"])
    head = jnp.pad(network.weights.head, ((0, clean["head_width"]), (0, 0)))
    return network.replace(weights=network.weights._replace(head=head, head_layer=layer))


def check_design(env: Env, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings of `RULES` as their own types, or a `ValueError`."""
    # The theory's limits need wider networks than a learner may have.
    rules = RULES | {"width": RULES["width"]._replace(high=2**20)}
    clean = {name: check(name, settings[name], rule) for name, rule in rules.items()}
    width, flags, frozen = clean["width"], clean["flags"], clean["readout"] == "frozen"
    if frozen and not env.spaces.discrete_actions:
        raise ValueError(
            "the paper's frozen read-out runs the cell once for each action, so it needs discrete "
            f'ones, and these are {env.spaces.actions}. Use the defaults, or readout="learned".'
        )
    has_twins = frozen or (clean["cell"] == "indrnn" and clean["initialisation"] == "symmetric")
    if has_twins and width % 2:
        raise ValueError(f"width must be even for the paper's twin units, got {width}.")
    if flags > width:
        raise ValueError(f"flags must be at most the width, {width}, got {flags}.")
    return clean


def make_actor_critic(key: Array, env: Env, width: int, cell: Any, encoder: Any = None) -> Network:
    """PPO's network: a dense layer before the cell, and two heads with a hidden layer each."""
    design = Design(width, "tanh", "spread", SPREAD_SCALE, 0)
    fields = {"standardise": True, "previous_action": True, "start_input": True, "layer": width}
    network = _assemble(key, env, cell, design, ActorCriticHead, None, module=encoder, **fields)
    if network.weights.input is None:
        return network
    with_bias = jnp.pad(network.weights.input / width**0.5, ((0, 1), (0, 0)))
    return network.replace(weights=network.weights._replace(input=with_bias))


def _assemble(
    key: Array,
    env: Env,
    cell: Any,
    design: Design,
    head: Any,
    outputs: int | None,
    module: Any,
    **fields: Any,
) -> Network:
    encoder_key, cell_key, head_key = keys.split(key, 3)
    module = ENCODERS[module]() if isinstance(module, str) else module
    encoder, encoder_weights = Encoder.make(encoder_key, env, module=module, **fields)
    kind = CELLS[cell] if isinstance(cell, str) else FlaxCell
    made, weights = kind.make(cell_key, design._replace(module=cell), encoder)
    outputs = outputs or count_outputs(env.spaces.action_space)
    head, head_weights = head.make(head_key, made.width, outputs)
    return Network(
        weights._replace(head=head_weights, encoder=encoder_weights), encoder, made, head
    )
