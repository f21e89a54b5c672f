"""The interface between `GenerationRunner` and whatever supplies a plan's images."""

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

from PIL.Image import Image

from bench.generation.device_defaults import DEFAULT_BATCH_SIZE
from bench.generation.plan import Plan, Task
from bench.methods.base import Method

if TYPE_CHECKING:
    from bench.training.checkpoint import Checkpoint


class ImageSource:
    """Supplies one image per task. Construction is cheap: `load` does the expensive work."""

    name: str
    """The record's `method`."""
    title: str
    """The row label in tables."""
    shots: int | None
    """The number of style references per image, or None if unknown."""

    method: Method | None = None
    """The trainable method, which controls, generator classes and external images lack."""
    checkpoint: "Checkpoint | None" = None
    requires_training = False
    """True if `method` has no checkpoint yet, so that this source cannot generate."""
    is_real = False
    """True if the images are real handwriting."""
    stitches_words = False
    """True if each word is generated separately."""
    depends_only_on_ink = False
    """True if the references' margins and color, which `Plan.digest` omits, affect no image."""

    @property
    def cache_key(self) -> object:
        """All that determines the images besides the plan and seed. None disables reuse."""
        raise NotImplementedError

    @property
    def precision(self) -> str | None:
        """The precision in which the images are generated, or None if it is not ours to set."""
        return None

    @property
    def glyph_alphabet(self) -> str | None:
        """If texts are rendered as Unifont glyphs, the characters accepted without a glyph."""
        return None

    def describe(self) -> dict[str, str | None]:
        """Return the record's `source`, whose `identity` is equal for all seeds of a generator."""
        return {"identity": self.name, "checkpoint_name": None}

    def apply_config(self, model_config: Any) -> "ImageSource":
        """Return a source that uses `model_config`, a config of `method`."""
        return self

    def get_text_layouts(self, plan: Plan) -> list[list[str]]:
        """Return the lines of each text that is reordered or cluster-wrapped, for the cache key."""
        return []

    def get_warnings(self, texts: Sequence[str]) -> list[str]:
        """Return warnings about `texts` that are outside the training distribution."""
        return []

    def split_into_lines(self, text: str) -> list[str]:
        """Return the parts of `text`, in logical order, that each fit on one line."""
        return [text]

    def find_unseen_characters(self, text: str) -> set[str]:
        """Return the characters of `text` that the training set did not have."""
        return set()

    def check_plans(self, plans: Sequence[Plan]) -> None:
        """Raise InputError if the source cannot supply every image of `plans`."""

    def load(self) -> None:
        """Load the model. The runner skips this call if every image already exists."""

    def unload(self) -> None:
        """Release the model's memory. It is loaded again on demand."""

    def resolve_plan(self, plan: Plan) -> Plan:
        """Return the plan whose writers and texts label the returned images."""
        return plan

    def iterate_images(
        self, plan: Plan, tasks: Sequence[Task], seed: int, batch_size: int | None
    ) -> Generator[Image, None, None]:
        """Yield one image for each of `tasks`. `batch_size=None` selects the source's default."""
        batch_size = batch_size or DEFAULT_BATCH_SIZE
        for start in range(0, len(tasks), batch_size):
            yield from self.generate_images(plan, tasks[start : start + batch_size], seed)

    def generate_images(self, plan: Plan, tasks: Sequence[Task], seed: int) -> list[Image]:
        """Return one image for each of `tasks`, a batch of the resolved `plan`."""
        raise NotImplementedError
