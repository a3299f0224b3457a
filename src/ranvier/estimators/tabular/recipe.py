"""The defaults, and the network and trainer that they describe."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ranvier.arguments import check_count, look_up
from ranvier.arrays import Floats
from ranvier.data.encoding import Binning, Encoding
from ranvier.data.steps import Coded
from ranvier.nn.layers import Dense, Factors, Layer, Lookup
from ranvier.nn.losses import LossLike
from ranvier.nn.network import Network
from ranvier.nn.optimizers import Adam
from ranvier.nn.schedules import Cosine
from ranvier.training.trainer import Trainer

LARGE_ROWS = 16_000
#: Beyond this, the encoded table must be much smaller than the raw one.
HUGE_ROWS = 500_000
#: A row of a wide sparse matrix has far fewer entries than the matrix has columns.
SPARSE_FAN_IN = 256
#: From this many categories on, a step updates only those that its batch has.
LAZY_ROWS = 2_000
#: Below this many rows, overfitting is the greater danger.
SMALL_ROWS = 4_000
#: Below this `rarity`, events count as rare.
_RARE = 0.4
#: Values of Adam's second beta.
_SHORT_MEMORY, _LONG_MEMORY = 0.95, 0.999
#: Where a candidate departs from the recipe, for each of the `rivals`.
RIVALS: dict[str, Callable[["Recipe"], dict[str, Any]]] = {
    "smooth": lambda recipe: {"binning": replace(recipe.binning, bins=0, gain=1.0), "first_rate": 1.0},
    "fine": lambda recipe: {
        "binning": replace(recipe.binning, bins=200, total_bins=1200, gain=8.0), "hidden": (64, 64), "scale_decay": 0.1,
    },
    "cautious": lambda recipe: {
        "binning": replace(recipe.binning, bins=12, gain=2.0), "hidden": (64, 64), "dropout": 0.15,
        "weight_decay": 0.1, "scale_decay": 2.0, "epochs": recipe.epochs / 3, "fewest_steps": recipe.fewest_steps // 4,
    },
    "additive": lambda recipe: {
        "binning": replace(recipe.binning, bins=8, gain=1.0), "hidden": (), "first_rate": 0.3,
        "epochs": recipe.epochs / 2, "fewest_steps": recipe.fewest_steps // 2,
    },
}  # fmt: skip


@dataclass(frozen=True)
class Recipe:
    """How an ensemble is built and trained.

    A layer's weights learn at `learning_rate / sqrt(fan_in)`, so one rate suits every width.
    A member's training is cut into `rounds` of equal length, and is validated after each.
    """

    binning: Binning = field(default_factory=Binning)
    hidden: tuple[int, ...] = (128, 128, 128)
    activation: str = "gelu"
    dropout: float = 0.0

    #: The other kinds of member that race against this one. "additive" is solved for wherever least squares can.
    rivals: tuple[str, ...] = ()
    #: Whether a network of rules competes too, wherever one can be grown.
    rules: bool = False

    members: int = 8
    folds: int = 8
    rounds: int = 32
    epochs: float = 40
    #: Small tables get more epochs, up to `most_epochs`, to reach this many updates.
    fewest_steps: int = 1500
    most_epochs: int = 200
    batch_size: int = 128
    #: Small tables get smaller batches, to have this many in an epoch.
    fewest_batches: int = 40

    learning_rate: float = 0.1
    #: The factor on the first layer's rate.
    first_rate: float = 1.0
    warmup: float = 0.1
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: float = 0.02
    bias_rate: float = 0.1
    #: Each input has a learned scale. Its fast decay switches off the inputs that do not help, and
    #: makes a category that a member never met act like an unseen one.
    scale_rate: float = 10.0
    scale_decay: float = 1.0
    average: float = 0.98
    #: Members overfit in different ways, so their mean is best later than each one is. The round that is kept is the
    #: last whose score is within the first share of the best, and within the second of all that training gained.
    tolerances: tuple[float, float] = (0.07, 0.1)

    def for_rows(self, rows: int) -> "Recipe":
        """Large tables get fewer epochs, more bins and gentler updates, and small ones smaller batches."""
        size = rows / LARGE_ROWS
        if size <= 1:
            return replace(self, batch_size=min(self.batch_size, max(16, rows // (16 * self.fewest_batches) * 16)))
        total_bins = round(self.binning.total_bins * min(3, size**0.5))
        return replace(
            self,
            binning=replace(self.binning, total_bins=total_bins, scale_binned=rows <= HUGE_ROWS),
            learning_rate=self.learning_rate / min(2, size**0.25),
            members=max(min(self.members, 2), round(self.members / size**0.25 / 2) * 2),
            epochs=max(2, self.epochs / size**0.4),
            batch_size=self.batch_size * min(4, 2 ** int(math.log(size, 4))),
            weight_decay=self.weight_decay / size**0.5,
            scale_decay=self.scale_decay / size**0.5,
        )

    def for_outputs(self, outputs: int) -> "Recipe":
        """Many classes need wider layers. Their loss falls far, and Adam keeps its pace only with a short memory."""
        if outputs <= 10 or not self.rivals:
            return self
        hidden = tuple(min(2 * units, 192) for units in self.hidden)
        return replace(self, hidden=hidden, betas=(self.betas[0], _SHORT_MEMORY))

    def for_rarity(self, rarity: float) -> "Recipe":
        """Rare events need Adam to have a long memory. `rarity` is their share of the rows, over an even share.

        Otherwise it forgets the large gradient of one such row before the next, and takes the small ones in between
        for a steady slope. The log odds then plunge in a column's last bins, whose weights few rows reach.
        """
        return replace(self, betas=(self.betas[0], _LONG_MEMORY)) if rarity < _RARE else self

    def rival_recipes(self, rows: int) -> dict[str, "Recipe"]:
        """Those that are worth a trial on a table of this length."""
        is_pointless = {"cautious": rows > SMALL_ROWS, "smooth": rows > HUGE_ROWS, "fine": rows > HUGE_ROWS}
        return {name: replace(self, **RIVALS[name](self)) for name in self.rivals if not is_pointless.get(name)}

    def steps_per_round(self, rows: int) -> int:
        steps_per_epoch = max(1, rows / self.batch_size)
        steps = max(self.epochs * steps_per_epoch, min(self.fewest_steps, self.most_epochs * steps_per_epoch))
        return math.ceil(steps / self.rounds)

    def network(self, encoding: Encoding, start: Floats, seed: int) -> Network:
        """An untrained member, whose outputs are `start` for every row."""
        table_rows = len(encoding.plain) + sum(encoding.sizes)
        # A row uses only one of a large table's weights.
        in_use = len(encoding.plain) + sum(min(size, SPARSE_FAN_IN) for size in encoding.sizes)
        fans = [min(table_rows, SPARSE_FAN_IN) if encoding.sparse else in_use, *self.hidden]
        is_lazy = sum(step.size for step in encoding.tables if isinstance(step, Coded)) >= LAZY_ROWS
        layers: list[Layer] = []
        for fan_in, units in zip(fans, [*self.hidden, len(start)], strict=True):
            is_last, rate = len(layers) == len(self.hidden), fan_in**-0.5 * (1 if layers else self.first_rate)
            options: dict[str, Any] = {
                "activation": "identity" if is_last else self.activation,
                "dropout": 0.0 if is_last else self.dropout,
                "rate": Factors(rate, self.bias_rate, self.scale_rate),
                "decay": Factors(self.weight_decay / rate, 0, self.scale_decay / self.scale_rate),
            }
            if layers or encoding.sparse or not (encoding.tables or self.binning.bins or self.rivals):
                layers.append(Dense(units, **options))
            else:
                tables: dict[str, Any] = {"sizes": encoding.sizes, "ordered": encoding.ordered, "sparse": is_lazy}
                layers.append(Lookup(units, scaled=True, **tables, **options))
        network = Network(len(encoding.inputs), layers, seed=seed)
        network.weights[0][...] *= np.sqrt(table_rows / fans[0])
        network.weights[-1][...] = 0
        network.biases[-1] = start
        return network

    def trainer(self, network: Network, loss: LossLike, batch_size: int, seed: int, n_threads: int) -> Trainer:
        """A trainer whose epochs are this recipe's rounds."""
        return Trainer(
            network,
            loss,
            Adam(self.learning_rate, *self.betas, weight_decay=1.0),
            batch_size,
            seed=seed,
            schedule=Cosine(self.rounds, self.warmup * self.rounds),
            average=self.average,
            n_threads=n_threads,
        )


_DEFAULT = Recipe(
    Binning(96, 700, gain=5.0, is_clipped=True, holidays=True), (96, 64), rivals=("smooth", "cautious", "additive"),
    rules=True, members=5, folds=5, rounds=12, epochs=56, fewest_steps=2000, most_epochs=90, first_rate=2.0,
    scale_decay=0.4, betas=(0.9, 0.99),
)  # fmt: skip
RECIPES = {
    "fast": replace(
        _DEFAULT, hidden=(64, 32), rivals=("additive",), rules=False, rounds=6, epochs=48,
        fewest_steps=1500,
    ),
    "default": _DEFAULT,
    "best": replace(
        _DEFAULT, hidden=(160, 96, 64), rivals=("smooth", "fine", "cautious", "additive"), members=8, folds=8,
        rounds=20, epochs=80, fewest_steps=3000, most_epochs=140,
    ),
}  # fmt: skip


def choose_recipe(
    quality: str | Recipe, hidden_layer_sizes: Any = None, recipes: dict[str, Recipe] = RECIPES
) -> Recipe:
    """The recipe of that quality; or, given layer sizes, one plain network of them with no bins.

    Experiments and tests may give a recipe of their own.
    """
    recipe = quality if isinstance(quality, Recipe) else look_up("quality", quality, recipes)
    if hidden_layer_sizes is None:
        return recipe
    hidden = tuple(check_count("Each of hidden_layer_sizes", size) for size in np.ravel(hidden_layer_sizes))
    return replace(
        recipe,
        binning=Binning(bins=0),
        rivals=(),
        rules=False,
        first_rate=1.0,
        hidden=hidden,
        members=1,
        folds=5,
        epochs=4 * recipe.epochs,
    )
