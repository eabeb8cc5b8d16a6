"""The interface of every method."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import wraps
from typing import Any, ClassVar, Literal, Self, TypeVar, cast

import torch
import torch.nn.functional as F
from pydantic import ValidationError
from torch import Tensor, nn

from adapters.core import inputs, process, saved
from adapters.core import options as base
from adapters.core.export import plain_copy
from adapters.core.network import Network
from adapters.core.prior_adjustment import SOURCE_IMAGES, PriorAdjustment
from adapters.core.snapshot import Snapshot
from adapters.core.speed.graphed import GraphedStep
from adapters.core.state import Part, State
from adapters.core.stowed import Packed, Stowed
from adapters.errors import AdaptersError, caution
from adapters.models.classifier import NO_FEATURES, made_up_images
from adapters.models.layers import batch_norms, is_transformer, require_reachable_norms
from adapters.models.outputs import alike
from adapters.models.wrappers import allow_gradients, copy_of, first_weight

P = TypeVar("P", bound=Part)
Call = TypeVar("Call", bound=Callable[..., Any])
Need = Literal["BatchNorm", "features", "pixels", "source images", "source labels"]

# State that no prediction depends on.
BOOKKEEPING = ("adjustment.", "optimizer.", "steps", "updates", "changed_steps", "recoveries", "finite", "input_range")


def in_turn(method: Call) -> Call:
    """For what a caller uses: one thread at a time, and untouched by the caller's modes or compiler."""

    @wraps(method)
    def call(self: "Adapter", *arguments: Any, **named: Any) -> Any:
        with process.TURN, process.plain_modes(first_weight(self.model).device):
            return method(self, *arguments, **named)

    return cast(Call, torch.compiler.disable(call))


class Adapter:
    """Wraps a model, which it changes in place. On its own it predicts and learns nothing; see `Learner`.

    The class count and the batch shape, which the defaults follow, are read off the first batch that it adapts to.
    `cir`, the stream's class inclusion ratio, sets nothing but the default warm-up of logit adjustment.
    """

    Options: ClassVar[type[base.Options]] = base.Options
    needs: ClassVar[tuple[Need, ...]] = ()
    batch_statistics: ClassVar[bool] = True  # the rule that BatchNorms start with: the batch's, or the stored ones
    calibration_images: ClassVar[int] = 0  # how many images `calibrate` takes at most
    returns_probabilities: ClassVar[bool] = False
    fixed_model: ClassVar[bool] = False  # whether it only ever runs the source model, and only on the batch as given
    capturable: ClassVar[bool] = False

    options: Any
    network: Network
    clock: Tensor  # `steps`, on the device
    changed_steps: Tensor  # how many steps changed the state
    recoveries: Tensor  # how often the method went back to the source of its own accord
    finite: Tensor
    input_range: Tensor

    def __init_subclass__(cls, capturable: bool = False, **keywords: Any) -> None:
        """`capturable` promises that the step can be a CUDA graph. A subclass may break it, so it is not inherited."""
        super().__init_subclass__(**keywords)
        cls.capturable = capturable

    def __init__(self, model: nn.Module, cir: float | None = None, **options: Any) -> None:
        self.model, self.steps = model, 0
        self.checks_inputs = True  # on a GPU that waits for the device, which batches known to be sound can spare
        self._class_ratio = cir
        self._given = {name: value for name, value in options.items() if value is not None}
        self.options = self._parse(self._given)
        self.pan: PriorAdjustment | None = None
        self._shape: tuple[int, ...] = ()
        self._store = State()
        self._part_names: set[str] = set()
        self._networks: list[Network] = []
        self._generators: dict[torch.device, torch.Generator] = {}
        self._last_batch: Tensor | None = None
        self._graphed: GraphedStep | None = None
        self._preview: tuple[object, Self] | None = None
        self._models_at_start: list[Snapshot] = []
        self._uncalibrated: dict[str, Tensor] = {}
        with torch.inference_mode(False):
            allow_gradients(model)
        if self.batch_statistics or "BatchNorm" in self.needs:
            require_reachable_norms(model)
        if "BatchNorm" in self.needs and not batch_norms(model):
            caution(f"The model has no BatchNorm, so what {self._method_name} does with statistics has no effect.")
        elif getattr(self.options, "pan", False) and not batch_norms(model):
            caution("The model has no BatchNorm, so pan has no effect.")

    # What a method overrides

    def defaults(self, setting: base.Setting) -> dict[str, Any]:
        """The options whose published values depend on the model and dataset."""
        return {}

    def start(self) -> None:
        """Create the method's state with `keep` and `add`. The options, `classes` and `network` are known by now."""

    def study(self, batches: inputs.Source) -> None:
        """Look at the images that `calibrate` was given. What this leaves in the state outlasts a reset."""

    def adapt(self, images: Tensor) -> Tensor:
        """Learn from a batch, and return the prediction made for it."""
        with torch.no_grad():
            return self.infer(images)

    def infer(self, images: Tensor) -> Tensor:
        """The prediction alone. It must change no state."""
        head = self.linear_head()
        return self.predictor(images) if head is None else F.linear(self.predictor.with_features(images)[1], *head)

    def linear_head(self) -> tuple[Tensor, Tensor] | None:
        """A weight and a bias to predict with, in place of the model's head."""
        return None

    @property
    def predictor(self) -> Network:
        return self.network

    # What a method may use

    def keep(self, **tensors: Tensor) -> None:
        """Make tensors attributes that are reset, saved and loaded with the adapter. They may grow."""
        for name, tensor in tensors.items():
            self._store.keep(name, tensor, self, name)

    def keep_shared(self, prefix: str, tensors: Mapping[str, Tensor]) -> None:
        """The same for tensors that another object holds, which must be changed only in place."""
        for name, tensor in tensors.items():
            self._store.share(f"{prefix}.{name}", tensor)

    def add(self, part: P, name: str | None = None) -> P:
        """Start a part, and keep its state under `name`, by default that of its class."""
        name = name or type(part).__name__.lower()
        if name in self._part_names:
            raise AdaptersError(
                f"{self._method_name} has two parts called {name}. Name one, as in add(part, 'second')."
            )
        self._part_names.add(name)
        part.join(self._store, name)
        part.start(self)
        return part

    def wrap(self, model: nn.Module) -> Network:
        return Network(model, self.options, self._shape, self.batch_statistics)

    def second_network(self, name: str, share_weights: bool = False) -> Network:
        """The model again, as it is now, with the same rules but statistics of its own."""
        model = self.model if share_weights else copy_of(self.model, self.model).requires_grad_(False)
        network = self._enlist(model, name)
        if len(network.classifier.layers) != len(self.network.classifier.layers):
            raise AdaptersError("A deep copy of this model still runs the original's layers. Do not replace `forward`.")
        network.passes = self.network.passes
        for layer, original in zip(network.layers, self.network.layers, strict=True):
            layer.use(original.rule)
        return network

    def restore(self, when: Tensor, *names: str) -> None:
        """If the flag `when` is true, put back the state that was kept or added under these names."""
        initial, prefixes = self._store.initial(), tuple(f"{name}." for name in names)
        live = {name: value for name, value in self._store.live().items() if f"{name}.".startswith(prefixes)}
        self._store.assign({name: torch.where(when, initial[name], value) for name, value in live.items()})

    def generator(self, device: torch.device | str = "cpu") -> torch.Generator:
        """Random draws depend only on the seed and the step, so there is no generator state to save."""
        if (device := torch.device(device)) not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed_of(self.steps))
        return self._generators[device]

    @property
    def classes(self) -> int:
        return self.network.classes

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self._shape[1:]

    @property
    def reading_is_free(self) -> bool:
        """Whether looking at a tensor's value costs nothing. On a GPU it would stall the queue of kernels."""
        return self.device.type == "cpu"

    @property
    def takes_source_images(self) -> int:
        """How many `calibrate` reads at most, for the method and for pan."""
        measures = self._pan_settings() and not self.options.class_statistics
        return max(self.calibration_images, SOURCE_IMAGES if measures else 0)

    def require_finite(self, values: Tensor) -> None:
        self.finite = self.finite & values.isfinite().all()
        if self.reading_is_free and not self.finite:
            self.check()

    # What a caller uses

    @in_turn
    def __call__(self, images: Tensor) -> Tensor:
        """Predict, then adapt. `images` is N×C×H×W. A call that raises leaves the state as it was."""
        input_range = self._check(images)
        self.prepare(images.shape)
        images = self._admit(images)
        if self.checks_inputs and len(images) >= 4 * self._shape[0] and "batch_size" not in self._given:
            caution(f"The defaults follow the first batch, of {self._shape[0]}. Pass batch_size= if that was unusual.")
        with self._seeded(f"step {self.steps}"):
            # A method may do more in its first step, as EATA does.
            logits = self._graphed(images) if self._graphed and self.steps else self._whole_step(images)
        self.steps += 1
        if input_range is not None:
            self.input_range.copy_(input_range)
        self._last_batch = images.clone() if self.checks_inputs else images
        return logits

    @in_turn
    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        """Predict, and change nothing."""
        self._check(images)
        adapter = self if self._shape else self._previewed(images.shape)
        adapter._generators.clear()
        with adapter._seeded("predict"):
            return adapter.infer(adapter._admit(images))

    def calibrate(self, batches: Iterable[Any]) -> None:
        """Show the method source images before the stream. A loader may give labels, or never end."""
        if self.takes_source_images:
            loader = inputs.read_loader(batches, self.takes_source_images, self.options.batch_size or 64)
            self._calibrate([Packed.of(*batch) for batch in loader])  # the loader runs in the caller's own modes

    @in_turn
    def reset(self) -> None:
        """Return to the state before the first batch."""
        self.steps, self._last_batch = 0, None
        for model in self._models_at_start:
            model.restore()
        self._store.load(self._store.initial())

    @contextmanager
    def statistics_of(self, images: Tensor) -> Iterator[None]:
        """Within the block, `predict` takes any batch statistics from `images`, as a deployed model would.

        Other threads wait until the block ends.
        """
        with process.TURN, ExitStack() as held:
            self._hold_statistics(images, held)
            yield

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """Within the block, the declared state is what a reset would give."""
        with process.TURN:
            current = self._store.copy()
            self._store.load(self._store.initial())
            try:
                yield
            finally:
                self._store.load(current)

    @in_turn
    def state_dict(self) -> dict[str, Tensor]:
        """A copy of all that adapting changes. Frozen weights are not in it, but it knows which they were."""
        if not self._shape:
            return {}
        known = self.pan.class_moments.tensors() if self.pan and self.pan.class_moments else {}
        constants = {saved.CLASS_MOMENTS + name: tensor for name, tensor in known.items()}
        return self._store.copy() | constants | {name: tensor.clone() for name, tensor in self._header.items()}

    @in_turn
    def load_state_dict(self, state: Mapping[str, Tensor], strict: bool = True) -> None:
        """With `strict=False`, the state may have been saved with other source weights or options."""
        if not state:
            self.reset()
            return
        saved.require_method(state, self._method_name)
        if saved.is_format_1(state) and "top_layers" in self.Options.model_fields:
            self._given.setdefault("top_layers", "named")  # the rule that such a state was trained under
        if "batch_shape" in state:
            self.prepare(state["batch_shape"].tolist())
        if not self._shape:
            raise AdaptersError("This is not an adapter's state. Give what its state_dict() returned.")
        tensors, known = saved.tensors_for(self._store, state, self._header), saved.class_moments(state)
        if strict:
            saved.require_origin(state, self._header)
        if self.pan:
            self.pan.class_moments = self.pan.parse(known) if known else None
        self._store.load(tensors)
        self.steps, self._last_batch = int(state["steps"]), None

    @in_turn
    def export(self, images: Tensor | None = None) -> nn.Module:
        """A plain copy of the adapted model in eval mode, with the statistics of the last batch, or of `images`."""
        if images is not None:
            self._check(images)
            self.prepare(images.shape)
        recent = self._last_batch if images is None else self._admit(images)
        if not self._shape or (recent is None and self.predictor.batch_statistics):
            raise AdaptersError("There is no last batch to take statistics from. Pass one, as export(images).")
        if recent is None:
            recent = made_up_images(self.image_shape, self.device)
        model = plain_copy(self.predictor, recent, self.linear_head(), self.options.kept_outputs)
        with torch.no_grad():
            if not alike(Network(model, self.options, (0, *recent.shape[1:]), False)(recent), self.infer(recent)):
                caution(
                    f"{self._method_name} does more than run its model, so the export's outputs differ from its own."
                )
        return model

    @in_turn
    def prepare(self, batch_shape: Iterable[int]) -> None:
        """Settle the options and state for batches of this shape. The first batch does so if nothing else has."""
        if self._shape:
            return
        before = dict(vars(self))
        try:
            with self._seeded("start"):
                self._prepare(*batch_shape)
        except BaseException:  # the fault may have been the batch's, and the next must find all as it was
            self.__dict__ = before | {"_store": State(), "_part_names": set(), "_networks": []}
            raise
        self._preview = None
        self._caution_batch(self._shape[0])

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("adapters.methods.")

    def live_state(self) -> dict[str, Tensor]:
        return self._store.live()

    @in_turn
    def check(self) -> None:
        """Raise if any loss or logit was not finite. On a CPU every step does this; on a GPU it has to wait."""
        if self._shape and not self.finite:
            raise AdaptersError(
                f"A loss or logit was not finite by step {self.steps + 1}. Lower --lr, or check the weights."
            )

    def __getattr__(self, name: str) -> Any:
        """Until the first step, `network` and `classes` are those that the last prediction used."""
        if name == "network" and (preview := vars(self).get("_preview")):
            return preview[1].network
        return object.__getattribute__(self, name)

    # The steps of the above, which `Learner` extends

    @property
    def _method_name(self) -> str:
        return type(self).__name__

    def _prepare(self, count: int, *image: int) -> None:
        self._shape = shape = (self.options.batch_size or count, *image)
        self.network = self._enlist(self.model, "network")
        source = saved.digest_of(self.model)  # before a method's start can change it
        if self.network.has_own_state:
            caution("The model changes as it runs, even in eval mode. A reset undoes that, but no state saves it.")
        family = self.options.family or base.family_of(self.classes, shape[2:])
        authors = getattr(self.options, "variant", None) == "authors"
        setting = base.Setting(family, is_transformer(self.model), self.classes, shape[0], self._class_ratio, authors)
        defaults = {"warmup": setting.warmup} if "warmup" in self.Options.model_fields else {}
        defaults |= self.defaults(setting)
        self.options = self._parse(defaults | self._given | {"family": family, "batch_size": shape[0]})
        if "features" in self.needs and not self.network.classifier.has_head:
            raise AdaptersError(NO_FEATURES)

        zero = torch.zeros((), dtype=torch.int64, device=self.device)
        self._store.keep("steps", zero, self, "clock")
        self.keep(changed_steps=zero, recoveries=zero, finite=zero == 0, input_range=torch.zeros(2, device="cpu"))
        self._start_parts()
        self.start()
        if settings := self._pan_settings():
            self.pan = self.add(PriorAdjustment(settings, list(self._networks)), "pan")
        if not self.is_built_in():  # ours never write to them
            self.keep_shared("buffers", {str(at): buffer for at, buffer in enumerate(self.model.buffers())})
        self._models_at_start = [network.own_state() for network in self._networks]
        self._header = saved.header(self._method_name, shape, self._store, source, self.options)
        if self.options.cuda_graph:
            if not self.capturable or self.pan:
                raise AdaptersError("cuda_graph is for tent, eta, eata and sar, without pan. Leave the option out.")
            self._graphed = GraphedStep(self._whole_step, self.network.passes, self.device)

    @in_turn
    def _calibrate(self, batches: list[Packed]) -> None:
        if self.steps:
            raise AdaptersError("Calibration belongs to the source weights. Calibrate first, or reset.")
        if not batches:
            raise AdaptersError("There is nothing to calibrate on: the loader is empty, or has been used up.")
        for batch in batches:
            self._check(batch.images())
        self.prepare(batches[0].pixels.shape)
        # Unlabelled images may be meant for the method alone.
        for_pan = self.pan and not self.options.class_statistics
        for_pan = for_pan and (batches[0].labels is not None or not self.calibration_images)
        if for_pan or "source labels" in self.needs:
            inputs.require_labels([batch.labels for batch in batches], self.classes)
        before, uncalibrated = self._store.copy(), self._store.initial()
        self._generators.clear()
        try:
            self._store.load(self._uncalibrated)  # or one domain's calibration would reach the next
            with self._seeded("study"):
                if self.pan and for_pan:
                    self.pan.study(self.wrap(self.model), Stowed(batches, self.takes_source_images, self._admit))
                if self.calibration_images:
                    self.study(Stowed(batches, self.calibration_images, self._admit))
        except BaseException:
            self._store.load(before)
            raise
        self._store.settle()
        self._store.rebase(self._store.live())
        self._uncalibrated = self._uncalibrated or uncalibrated

    @in_turn
    def _hold_statistics(self, images: Tensor, held: ExitStack) -> None:
        self._check(images)
        self.prepare(images.shape)
        for network in dict.fromkeys([*self._networks, self.predictor]):
            held.enter_context(network.statistics_of(self._admit(images)))

    def _seed_of(self, occasion: object) -> int:
        return int.from_bytes(hashlib.sha256(f"{self.options.seed} {occasion}".encode()).digest()[:7])

    def _seeded(self, occasion: str) -> AbstractContextManager[None]:
        """A user's method or model may draw from the global generators. Ours do not, and leave them alone."""
        draws = not self.is_built_in() or (self._shape and self.network.draws)
        return process.seeded(self._seed_of(occasion)) if draws else nullcontext()

    def _pan_settings(self) -> base.PanSettings | None:
        own = self.options if isinstance(self.options, base.PanSettings) else None
        given = getattr(self.options, "pan_settings", base.PanSettings())
        wanted = own or (given if getattr(self.options, "pan", False) else None)
        return wanted if wanted and batch_norms(self.model) else None

    def _start_parts(self) -> None:
        pass

    def _whole_step(self, images: Tensor) -> Tensor:
        before = self._store.copy()
        try:
            self._set_stepping(True)
            self._begin_step()
            if self.pan:
                self.pan.observe(images)
            logits = self._end_step(self.adapt(images)).detach()
            self.require_finite(logits)
            self.changed_steps = self.changed_steps + self._changed_since(before)
        except BaseException:
            self._store.load(before)
            raise
        finally:
            self._set_stepping(False)
        self.clock = self.clock + 1
        self._store.settle()
        return logits

    def _begin_step(self) -> None:
        self._generators.clear()

    def _end_step(self, logits: Tensor) -> Tensor:
        return logits

    def _changed_since(self, before: Mapping[str, Tensor]) -> Tensor:
        changed = torch.zeros_like(self.finite)
        for name, value in self._store.live().items():
            if not name.startswith(BOOKKEEPING) and not (self.reading_is_free and changed):
                old = before.get(name)
                changed = changed | (old is None or old.shape != value.shape or (old != value).any())
        return changed

    def _set_stepping(self, stepping: bool) -> None:
        for network in self._networks:
            network.stepping = stepping

    def _enlist(self, model: nn.Module, name: str) -> Network:
        self._networks.append(network := self.wrap(model))
        network.join(self._store, name)
        return network

    def _check(self, images: Tensor) -> Tensor | None:
        """Refuse a bad batch. For a good one, return the range of all inputs so far."""
        inputs.check_form(images, self._shape[1] if self._shape else None)
        if not self.checks_inputs or images.is_meta:
            return None
        return inputs.check_values(images.detach(), self.input_range if self._shape else None)

    def _admit(self, images: Tensor) -> Tensor:
        images = self.network.pixels((images.clone() if images.is_inference() else images.detach()).to(self.device))
        if self.checks_inputs and not images.is_meta:
            self._caution_batch(len(images))
            if "pixels" in self.needs:
                inputs.require_pixels(images)
        if self.options.compile:
            torch.compiler.cudagraph_mark_step_begin()
        return images

    def _caution_batch(self, count: int) -> None:
        if count < (fewest := max((layer.rule.fewest_images for layer in self.predictor.layers), default=1)):
            caution(
                f"Batches of under {fewest} images are too small for batch statistics, and accuracy can collapse. "
                "Gather larger ones, or use a method that keeps running statistics, such as norm_ema."
            )

    def _previewed(self, shape: Iterable[int]) -> Self:
        """A prepared copy, so that predicting before the first step settles nothing here."""
        tensors = [*self.model.parameters(), *self.model.buffers()]
        # Without PyTorch's private count of changes, no copy is used twice.
        version = (tuple(shape)[1:], [(getattr(t, "_version", object()), t.data_ptr()) for t in tensors])
        if self._preview is None or self._preview[0] != version:
            self._preview = None
            copy = copy_of(self, self.model)
            with copy._seeded("start"):
                copy._prepare(*shape)
            self._preview = version, copy
        return self._preview[1]

    def _parse(self, options: dict[str, Any]) -> base.Options:
        try:
            return self.Options(**options)
        except ValidationError as error:
            raise AdaptersError.invalid("option", error, self.Options.model_fields) from None
