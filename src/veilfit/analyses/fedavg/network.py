"""A PyTorch module as a learner. It maps rows of terms to one score each."""

import base64
import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from veilfit.analyses.fedavg.learners import Schedule, penalized
from veilfit.analyses.fedavg.result import FedAvgResult, NetworkScaling, NetworkWeights, SavedModel
from veilfit.analyses.fedavg.rows import Examples, Scaling
from veilfit.common.arrays import Floats
from veilfit.common.errors import PlanError, VeilfitError, described

try:
    import safetensors.torch
    import torch
except ImportError:
    raise VeilfitError(
        "A network needs PyTorch. Install it with: pip install torch safetensors"
    ) from None

MOST_WEIGHTS = 10_000_000
_SCORED_AT_ONCE = 4096

Tensors = dict[str, torch.Tensor]


class Network:
    def __init__(self, build: Callable[[int], Any], terms: list[str], private: bool) -> None:
        self.terms = terms
        self.private = private
        self.module = _tried(build, len(terms), private)
        moved = {k: v for k, v in self.module.named_parameters() if v.requires_grad}
        if not moved:
            raise PlanError("The network has no parameter to train.")
        # A mask of infinities, say, is no weight: every party builds its own.
        saved = self.module.state_dict()
        others = {
            name: tensor
            for name, tensor in (*self.module.named_parameters(), *self.module.named_buffers())
            if name in saved and tensor.is_floating_point() and tensor.isfinite().all()
        }
        self.moved = list(moved)
        self.like: Tensors = {k: v.detach().clone() for k, v in (moved | others).items()}
        self.trainable = sum(tensor.numel() for tensor in moved.values())
        self.initial = _flat(self.like)
        if len(self.initial) > MOST_WEIGHTS or not np.isfinite(self.initial).all():
            raise PlanError(f"A network needs finite weights, and at most {MOST_WEIGHTS:,}.")
        self.dtype = self.like[self.moved[0]].dtype
        self.device = _device(self.dtype)

    @cached_property
    def intercept(self) -> int | None:
        """The last trained weight, if it is the output's bias."""
        x, raised = np.eye(3, len(self.terms)), self.initial.copy()
        raised[self.trainable - 1] += 1
        shifts = self.scores(raised, x) - self.scores(self.initial, x)
        return self.trainable - 1 if np.allclose(shifts, 1, atol=1e-3) else None

    def scores(self, weights: Floats, x: Floats) -> Floats:
        module = self._loaded(weights).eval()

        def one(row: torch.Tensor) -> torch.Tensor:
            return _scored(module, row[None])[0]

        found = [np.zeros(0)]
        with torch.no_grad():
            for start in range(0, len(x), _SCORED_AT_ONCE):
                batch = self._tensor(x[start : start + _SCORED_AT_ONCE])
                scored = _each_row(one, (), batch) if self.private else _scored(module, batch)
                found.append(_array(scored))
        return np.concatenate(found)

    def train(self, weights: Floats, rows: Examples, schedule: Schedule) -> Floats:
        module = self._loaded(weights).train()
        before = _flat(self._tensors_of(module))
        parameters = [p for p in module.parameters() if p.requires_grad]
        starts = [p.detach().clone() for p in parameters]
        x, y, w = map(self._tensor, rows)
        decays = self._pieces(schedule.decay * penalized(self, np.ones(len(weights))))
        with _seeded(schedule.seed), torch.enable_grad():
            for batch in schedule.batches(rows):
                which = batch if isinstance(batch, slice) else torch.tensor(batch, device=x.device)
                loss = _loss(_scored(module, x[which]), y[which], schedule.logistic, w[which])
                slopes = torch.autograd.grad(loss, parameters, materialize_grads=True)
                with torch.no_grad():
                    for value, start, slope, decay in zip(
                        parameters, starts, slopes, decays, strict=False
                    ):
                        pull = schedule.proximal * (value - start) + decay * value
                        value.sub_(schedule.rate * (slope + pull))
        return _flat(self._tensors_of(module)) - before

    def row_gradients(self, weights: Floats, rows: Examples, logistic: bool) -> Floats:
        # In evaluation mode, so that no layer learns from the rows except through the gradient.
        module = self._loaded(weights).eval()
        tensors = self._tensors_of(module)
        moved = [tensors[name] for name in self.moved]

        def one(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            loss = _loss(_scored(module, x[None]), y[None], logistic)
            slopes = torch.autograd.grad(loss, moved, materialize_grads=True)
            return torch.cat([slope.reshape(-1) for slope in slopes])

        # cuDNN's recurrent layers have no gradient in evaluation mode.
        with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
            x, y = self._tensor(rows.x), self._tensor(rows.y)
            return _array(_each_row(one, (self.trainable,), x, y))

    def write_up(self, weights: Floats, scaling: Scaling, result: FedAvgResult) -> None:
        state = self._loaded(weights).state_dict()
        # Clones, since safetensors refuses tied weights.
        data = safetensors.torch.save({k: v.cpu().contiguous().clone() for k, v in state.items()})
        result.weights = NetworkWeights(base64.b64encode(data).decode(), self.trainable)
        (*centre, middle), (*scale, unit) = scaling.centre.tolist(), scaling.scale.tolist()
        result.scaling = NetworkScaling(self.terms, centre, scale, middle, unit)

    def read(self, saved: SavedModel) -> tuple[Scaling, Floats]:
        try:
            assert saved.weights and saved.scaling and saved.scaling.terms == self.terms
            state = safetensors.torch.load(base64.b64decode(saved.weights.safetensors))
            module, own = copy.deepcopy(self.module), saved.scaling
            module.load_state_dict(state)
            centre = np.array([*own.centre, own.response_centre]).reshape(len(self.terms) + 1)
            scale = np.array([*own.scale, own.response_scale]).reshape(centre.shape)
        except Exception:
            raise PlanError(
                "The earlier model is not this network. Use its plugin and options, and its "
                "formula with the terms in the same order."
            ) from None
        return Scaling(centre, scale, saved.family == "logistic"), _flat(self._tensors_of(module))

    def _loaded(self, weights: Floats) -> torch.nn.Module:
        """A fresh copy, so that nothing passes from one round to the next but the weights."""
        module = copy.deepcopy(self.module).to(self.device)
        pieces = self._pieces(weights)
        with torch.no_grad():
            for tensor, piece in zip(self._tensors_of(module).values(), pieces, strict=True):
                tensor.copy_(piece)
        return module

    def _pieces(self, weights: Floats) -> list[torch.Tensor]:
        pieces = torch.split(torch.tensor(weights), [like.numel() for like in self.like.values()])
        pairs = zip(pieces, self.like.values(), strict=True)
        return [piece.to(like.dtype).reshape(like.shape).to(self.device) for piece, like in pairs]

    def _tensors_of(self, module: torch.nn.Module) -> Tensors:
        found = dict(module.named_parameters()) | dict(module.named_buffers())
        return {name: found[name] for name in self.like}

    def _tensor(self, values: Floats) -> torch.Tensor:
        return torch.tensor(values, dtype=self.dtype).contiguous().to(self.device)


def _tried(build: Callable[[int], Any], inputs: int, private: bool) -> torch.nn.Module:
    """The module, once it has scored made-up rows. The seed lets a resumed lead start alike."""
    try:
        with _seeded(0), torch.no_grad():
            module = build(inputs)
            if not isinstance(module, torch.nn.Module):
                raise TypeError(f"it is a {type(module).__name__}, not a torch.nn.Module")
            module.cpu().eval()
            dtype = next((p.dtype for p in module.parameters()), torch.float32)
            x = torch.rand(5, inputs, dtype=dtype, device="cpu")
            together = _scored(module, x)
            others_changed = _scored(module, torch.cat([x[:1], x[1:] / 2]))
    except Exception as error:
        raise PlanError(
            f"The network cannot be built, or cannot score rows of {inputs:,} terms "
            f"({described(error)})."
        ) from error
    if private:
        mixing = [
            f"{name or 'the network'} ({type(layer).__name__})"
            for name, layer in module.named_modules()
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)
            or getattr(layer, "track_running_stats", False)
        ]
        if mixing or not torch.allclose(together[0], others_changed[0], atol=1e-5):
            raise PlanError(
                f"With epsilon each person's gradient must be their own, but "
                f"{'layer ' + mixing[0] if mixing else 'the network'} mixes the people of a batch. "
                "Use LayerNorm or GroupNorm in place of batch normalisation."
            )
    return module


def _each_row(
    function: Callable[..., torch.Tensor], shape: tuple[int, ...], *rows: torch.Tensor
) -> torch.Tensor:
    """Each row goes through by itself. One that raises gives NaN, which then counts as zero.

    In a batch, even under vmap, a row's rounding depends on its place. The lead's weights could
    magnify that until one more person changed everyone else's numbers.
    """
    found = rows[0].new_full((len(rows[0]), *shape), torch.nan)
    for index, row in enumerate(zip(*rows, strict=True)):
        with suppress(Exception):
            # Copies, so that every row lies in memory alike.
            found[index] = function(*(part.clone() for part in row))
    return found


def _scored(module: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    scores: torch.Tensor = module(x)
    if tuple(scores.shape) not in ((len(x),), (len(x), 1)):
        raise ValueError(
            f"it gives the shape {tuple(scores.shape)} for {len(x)} rows, not one number a row"
        )
    return scores.reshape(-1)


def _loss(
    scores: torch.Tensor, y: torch.Tensor, logistic: bool, weights: torch.Tensor | None = None
) -> torch.Tensor:
    if logistic:
        return torch.nn.functional.binary_cross_entropy_with_logits(scores, y, weights)
    return ((scores - y) ** 2 * (1 if weights is None else weights)).mean() / 2


def _device(dtype: torch.dtype) -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    # Apple's GPUs have no doubles.
    on_apple = torch.backends.mps.is_available() and dtype != torch.float64
    return torch.device("mps" if on_apple else "cpu")


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seeds the CPU's generator, and gives the caller's state back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()


def _flat(tensors: Tensors) -> Floats:
    return np.concatenate([_array(tensor).ravel() for tensor in tensors.values()])
