"""The `real` control, which returns real samples by each task's writer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

from PIL.Image import Image

from bench.data.samples import Sample
from bench.generation.plan import Plan, Task
from bench.generation.sources.base import ImageSource


class RealImageSource(ImageSource):
    name = "real"
    title = "Real handwriting"
    shots = 0
    cache_key = "real.v1"
    is_real = True

    def resolve_plan(self, plan: Plan) -> Plan:
        """Give each task its writer's next reference or, in the training set, its own original."""
        references: dict[str, list[Sample]] = defaultdict(list)
        for task in plan.tasks:
            references[task.writer] += task.references
        cycles = {writer: cycle(dict.fromkeys(pool)) for writer, pool in references.items()}
        tasks = []
        for task in plan.tasks:
            sample = next(cycles[task.writer])
            if plan.name == "training-set" and task.original:
                sample = task.original
            tasks.append(replace(task, text=sample.text, references=(), original=sample))
        return replace(plan, tasks=tuple(tasks))

    def generate_images(self, plan: Plan, tasks: Sequence[Task], seed: int) -> list[Image]:
        return [task.original.load_image() for task in tasks if task.original]
