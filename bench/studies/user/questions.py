"""Sampling a study's questions from image sets.

A *task* is a (writer, text) pair. Plausibility studies prefer tasks that both sets have, and show
half of them from each set, so that neither the text nor the writer reveals an image's source.
"""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from bench.data.samples import ImageSet, Sample, SampleInfo
from bench.studies.user.study_types import (
    CONSTANT_PLAUSIBILITY,
    FAKE,
    PLAUSIBILITY,
    PREFERENCE,
    REAL,
    StudyType,
)
from bench.support.errors import InputError
from bench.support.hashing import compute_digest, create_rng

Task = tuple[str, str]

_UNPAIRED_WARNING = (
    "Too few generated images have the writer and text of a real image, so the text or the writer "
    "may reveal an image's source. To avoid that, generate the real set's texts."
)
_REAL_SET_HINT = "Pass real images by the same writers with --real or --dataset."
_COUNT_HINT = "Add images, or lower --questions or --examples."


@dataclass(frozen=True)
class Option:
    source: str
    """A set's label in a preference study, otherwise REAL or FAKE."""
    sample: Sample


@dataclass(frozen=True)
class Question:
    examples: list[Sample]
    options: list[Option]


@dataclass(frozen=True)
class Questionnaire:
    study_type: StudyType
    questions: list[Question]
    examples: list[Sample] = field(default_factory=list)
    """Real images that precede the first question."""
    warnings: list[str] = field(default_factory=list)

    @property
    def samples_by_source(self) -> dict[str, list[Sample]]:
        samples = {REAL: list(self.examples)}
        for question in self.questions:
            samples[REAL] += question.examples
            for option in question.options:
                samples.setdefault(option.source, []).append(option.sample)
        return samples


def sample_questions(
    study_type: StudyType,
    generated_sets: Mapping[str, ImageSet],
    real: ImageSet | None,
    question_count: int,
    example_count: int,
    seed: int,
) -> Questionnaire:
    """Sample a questionnaire. A plausibility study needs `real` and exactly one generated set."""
    if study_type is PREFERENCE:
        return _sample_preference(generated_sets, real, question_count, seed)
    (generated,) = generated_sets.values()
    assert real is not None
    if study_type is PLAUSIBILITY:
        return _sample_plausibility(generated, real, question_count, example_count, seed)
    return _sample_constant_plausibility(generated, real, question_count, example_count, seed)


def _sample_preference(
    sets: Mapping[str, ImageSet], real: ImageSet | None, question_count: int, seed: int
) -> Questionnaire:
    """Sample questions that each show one task from every set, with one real example.

    The example is a `real` image that no set used, or without `real` the sets' style reference.
    """
    indexes = {label: _index_by_task(label, images, seed) for label, images in sets.items()}
    tasks = set.intersection(*map(set, indexes.values()))
    if len(tasks) < question_count:
        raise InputError(
            f"--questions={question_count} exceeds the {len(tasks):,} (writer, text) pairs that "
            "the sets share. Generate the sets from one plan, or lower --questions."
        )
    if real is not None:
        tasks = {task for task in tasks if task[0] in real.by_writer}
    questions = []
    for writer, text in _sort_round_robin(tasks, seed):
        options = [Option(label, index[writer, text]) for label, index in indexes.items()]
        samples = [option.sample for option in options]
        example = (
            _load_shared_reference(samples)
            if real is None
            else _select_unused_example(real.by_writer[writer], samples, seed)
        )
        if example:
            questions.append(Question([example], options))
        if len(questions) == question_count:
            return Questionnaire(PREFERENCE, questions)
    raise InputError(
        f"--questions={question_count}, but only {len(questions)} have a real image by their "
        "writer that is no set's style reference. Add real images, or lower --questions."
    )


def _index_by_task(label: str, images: ImageSet, seed: int) -> dict[Task, Sample]:
    if not images.writers or not any(images.texts):
        raise InputError(
            f"Set {label!r} lacks writer and text labels, which pair it with the other sets. "
            "Add a manifest.csv with the columns image, writer and text."
        )
    # If a task occurs twice, all sets of one plan must keep the same style reference.
    samples = images.shuffle_across_writers(seed)
    samples.sort(key=lambda sample: sample.reference.name if sample.reference else "")
    return {(sample.writer, sample.text): sample for sample in samples if sample.text}


def _sort_round_robin(tasks: Iterable[Task], seed: int) -> list[Task]:
    """Shuffle `tasks` so that each round has one task per writer."""
    task_counts = Counter[str]()
    sort_keys = {}
    for writer, text in sorted(tasks, key=lambda task: compute_digest(seed, *task)):
        round_index = task_counts[writer]
        task_counts[writer] += 1
        sort_keys[writer, text] = round_index, compute_digest(seed, round_index, writer)
    return sorted(sort_keys, key=sort_keys.__getitem__)


def _load_reference(sample: Sample) -> Sample | None:
    path = sample.reference
    return Sample.from_entry(SampleInfo(path, sample.writer)) if path and path.is_file() else None


def _load_shared_reference(samples: Sequence[Sample]) -> Sample:
    references = []
    for sample in samples:
        if not (reference := _load_reference(sample)):
            cause = f": {sample.reference} does not exist" if sample.reference else ""
            raise InputError(f"{sample.path} has no style reference{cause}. {_REAL_SET_HINT}")
        references.append(reference)
        if reference.ink_digest != references[0].ink_digest:
            raise InputError(
                f"{samples[0].path} and {sample.path} have different style references, and "
                f"showing either would favour its set. {_REAL_SET_HINT}"
            )
    return references[0]


def _select_unused_example(
    candidates: Sequence[Sample], samples: Sequence[Sample], seed: int
) -> Sample | None:
    used = {sample.ink_digest for sample in [*samples, *map(_load_reference, samples)] if sample}
    return min(
        (sample for sample in candidates if sample.ink_digest not in used and not sample.blank),
        key=lambda sample: compute_digest(seed, samples[0].text, sample.ink_digest),
        default=None,
    )


def _sample_plausibility(
    generated: ImageSet, real: ImageSet, question_count: int, example_count: int, seed: int
) -> Questionnaire:
    """Sample one-image questions, half of them real, and the real examples that precede them."""
    count_per_source, remainder = divmod(question_count, 2)
    if remainder:
        raise InputError(f"--questions={question_count} must be even: half of the images are real.")
    for paired in (True, False):
        if pool := _sample_balanced(generated, real, count_per_source, example_count, seed, paired):
            questions = [Question([], [option]) for option in pool.options]
            warnings = [] if paired else [_UNPAIRED_WARNING]
            return Questionnaire(PLAUSIBILITY, questions, pool.examples, warnings)
    raise InputError(
        f"The study needs {count_per_source} generated and {count_per_source + example_count} real "
        f"images with distinct texts and pixels, but the sets have {len(generated):,} and "
        f"{len(real):,}, including duplicates. {_COUNT_HINT}"
    )


def _sample_constant_plausibility(
    generated: ImageSet, real: ImageSet, question_count: int, example_count: int, seed: int
) -> Questionnaire:
    """Sample questions with three real and three generated images by one writer (CONSTANT)."""
    pick_count = CONSTANT_PLAUSIBILITY.pick_count
    if not (writers := sorted(set(generated.writers) & set(real.writers))):
        raise InputError(
            "Each question is about one writer, but the generated and real sets share no writer "
            "ID. Use the same IDs in both, as <writer>/<image> or in a manifest."
        )
    for paired in (True, False):
        questions: list[Question] = []
        queue = deque(create_rng("writers", seed).permutation(writers).tolist())
        used_tasks = set[Task]()
        while queue and len(questions) < question_count:
            writer = queue.popleft()
            unused_generated, unused_real = (
                ImageSet(s for s in images.by_writer[writer] if _get_task(s) not in used_tasks)
                for images in (generated, real)
            )
            question = _sample_balanced(
                unused_generated, unused_real, pick_count, example_count, seed, paired
            )
            if question:
                questions.append(question)
                used_tasks.update(map(_get_task, question.examples))
                used_tasks.update(_get_task(option.sample) for option in question.options)
                queue.append(writer)
        if len(questions) == question_count:
            warnings = [] if paired else [_UNPAIRED_WARNING]
            return Questionnaire(CONSTANT_PLAUSIBILITY, questions, warnings=warnings)
    raise InputError(
        f"Each of the {question_count} questions needs {pick_count} generated and "
        f"{pick_count + example_count} real images by one writer, with distinct texts and pixels, "
        f"but the {len(writers):,} shared writers have too few. {_COUNT_HINT}"
    )


def _get_task(sample: Sample) -> Task:
    return sample.writer, sample.text or sample.ink_digest


@dataclass
class _UniqueSampler:
    """Selects no text or image twice: a repeated text would imply that one image is generated."""

    used_keys: set[str] = field(default_factory=set)

    def select(self, samples: Iterable[Sample], count: int) -> list[Sample]:
        return list(islice(filter(self._add_if_unused, samples), count))

    def _add_if_unused(self, sample: Sample) -> bool:
        keys = {sample.text} if sample.blank else {sample.text, sample.ink_digest}
        if keys & self.used_keys:
            return False
        self.used_keys |= keys - {""}
        return True


def _sample_balanced(
    generated: ImageSet, real: ImageSet, count: int, example_count: int, seed: int, paired: bool
) -> Question | None:
    """Sample `count` options per source and the real examples, or return None if too few exist.

    If `paired`, options come only from tasks that both sets have.
    """
    # Blank generated images stay in: dropping them would bias the study towards their method.
    real = ImageSet(sample for sample in real if not sample.blank)
    fakes, reals = generated.shuffle_across_writers(seed), real.shuffle_across_writers(seed)
    if paired:
        fakes_by_task = {_get_task(sample): sample for sample in fakes if sample.text}
        originals = ImageSet(sample for sample in real if _get_task(sample) in fakes_by_task)
        selected = _UniqueSampler().select(originals.shuffle_across_writers(seed), 2 * count)
        order = create_rng("sides", seed, real.digest).permutation(len(selected))
        fakes = [fakes_by_task[_get_task(selected[index])] for index in order[:count]]
        reals = [selected[index] for index in order[count:]]
    elif writers := set(generated.writers) & set(real.writers):
        fakes = [sample for sample in fakes if sample.writer in writers]
        reals = [sample for sample in reals if sample.writer in writers]
    sampler = _UniqueSampler()
    options = [Option(REAL, sample) for sample in sampler.select(reals, count)]
    options += [Option(FAKE, sample) for sample in sampler.select(fakes, count)]
    examples = sampler.select(real.shuffle_across_writers(seed + 1), example_count)
    is_complete = len(options) == 2 * count and len(examples) == example_count
    return Question(examples, options) if is_complete else None
