"""The participants' HTML page. It depends on the stimuli's pixels, and never on their sources."""

import base64
import hashlib
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bench.data.samples import Sample
from bench.studies.user.questions import Question, Questionnaire
from bench.studies.user.stimuli import compute_common_height, normalize_stimuli
from bench.support.errors import format_truncated_list
from bench.support.hashing import compute_digest


@dataclass(frozen=True)
class Page:
    questionnaire: Questionnaire
    stimuli: Mapping[Sample, bytes]
    """Row-major gray pixels. All stimuli have the same size."""
    height: int
    seed: int

    @classmethod
    def from_questionnaire(
        cls, questionnaire: Questionnaire, height: int | None, seed: int
    ) -> "Page":
        """Normalize the images to `height` pixels. None derives the height from the images."""
        sample_lists = questionnaire.samples_by_source.values()
        height = height or compute_common_height(sample_lists)
        stimuli = normalize_stimuli(chain.from_iterable(sample_lists), height)
        return cls(questionnaire, stimuli, height, seed)

    @cached_property
    def questions(self) -> list[Question]:
        """The questions and options in the order that answer files index."""
        questions = (
            replace(q, options=sorted(q.options, key=lambda option: self._get_index(option.sample)))
            for q in self.questionnaire.questions
        )
        return sorted(questions, key=lambda q: list(self._encode_question(q).values()))

    @cached_property
    def id(self) -> str:
        pixel_digest = hashlib.sha256(b"".join(self._indices)).hexdigest()
        return compute_digest(self._script_data, pixel_digest, self.seed)[:12]

    def get_warnings(self) -> Iterator[str]:
        yield from self.questionnaire.warnings
        for source, samples in self.questionnaire.samples_by_source.items():
            if names := [sample.name for sample in samples if min(self.stimuli[sample]) == 255]:
                examples = format_truncated_list(names, 3)
                yield f"The page shows blank images of {source!r}: {examples}."
            heights = [sample.ink_height for sample in samples if not sample.blank]
            if sum(1.5 * height < self.height for height in heights) > len(samples) / 2:
                yield f"At height {self.height}, most images of {source!r} are upscaled and blurry."

    def render(self, notes: str) -> str:
        environment = Environment(
            loader=PackageLoader("bench.studies.user"), autoescape=True, undefined=StrictUndefined
        )
        return environment.get_template("page.html").render(
            study_type=self.questionnaire.study_type,
            notes=notes.strip(),
            study={"id": self.id, **self._script_data},
            # One stream for all stimuli, so that none has a name, a header or a distinct length.
            pixels=base64.b64encode(zlib.compress(b"".join(self._indices), 9)).decode(),
        )

    @cached_property
    def _indices(self) -> dict[bytes, int]:
        """Stimulus indices in order of pixel hash, so that an index does not reveal a source."""
        stimuli = sorted(set(self.stimuli.values()), key=lambda data: hashlib.sha256(data).digest())
        return {pixels: index for index, pixels in enumerate(stimuli)}

    @cached_property
    def _script_data(self) -> dict[str, Any]:
        """The input of page.js. Its keys are hashed into `id`, so they cannot be renamed."""
        return {
            "width": len(next(iter(self._indices))) // self.height,
            "height": self.height,
            "picks": self.questionnaire.study_type.pick_count,
            "verdicts": self.questionnaire.study_type.class_labels,
            "examples": sorted(map(self._get_index, self.questionnaire.examples)),
            "questions": [self._encode_question(question) for question in self.questions],
        }

    def _get_index(self, sample: Sample) -> int:
        return self._indices[self.stimuli[sample]]

    def _encode_question(self, question: Question) -> dict[str, list[int]]:
        return {
            "examples": sorted(map(self._get_index, question.examples)),
            "options": [self._get_index(option.sample) for option in question.options],
        }
