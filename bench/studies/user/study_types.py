"""The three study types: their published sizes, and the text that participants see."""

from dataclasses import dataclass

REAL, FAKE = "real", "fake"


@dataclass(frozen=True)
class StudyType:
    name: str
    title: str
    instructions: str
    prompt: str
    question_count: int
    example_count: int = 0
    """Real example images: per question if there is an `example_caption`, else per study."""
    example_caption: str = ""
    pick_count: int = 1
    """Number of choices that complete one answer."""
    class_labels: tuple[str, ...] = ()
    """If set, participants classify one image, and the first label means real."""


PREFERENCE = StudyType(
    "preference",
    "Preference study",
    "Each question shows a sample of one person's handwriting, and several imitations of it. "
    "Choose the one whose style is most like the sample's. Its words may differ from the sample's.",
    "Which of these best matches the sample's style?",
    question_count=30,
    example_caption="The sample",
)
PLAUSIBILITY = StudyType(
    "plausibility",
    "Plausibility study",
    "You will see some images one at a time. Some were written by people, and some were made by "
    "a computer. Say which you think each one is.",
    "Did a person write this, or did a computer make it?",
    question_count=30,
    example_count=30,
    class_labels=("Real: by a person", "Fake: by a computer"),
)
CONSTANT_PLAUSIBILITY = StudyType(
    "constant-plausibility",
    "Plausibility study, three of six",
    "Each question shows real handwriting by one person, and then six more images. That person "
    "wrote three of them, and a computer made the other three. Choose the three real ones.",
    "Which three of these are real?",
    question_count=10,
    example_count=6,
    example_caption="Real handwriting by one person",
    pick_count=3,
)
STUDY_TYPES = {spec.name: spec for spec in (PREFERENCE, PLAUSIBILITY, CONSTANT_PLAUSIBILITY)}
