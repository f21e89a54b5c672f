"""DiffBrush's ablation studies. Figure numbers refer to its paper."""

from bench.methods.base import AblationStudy, AblationVariant

_METRICS = ("hwd", "cer", "wer", "read_cer")


def _select_losses(*, line: bool = False, word: bool = False, ctc: bool = False) -> dict[str, bool]:
    """Return the overrides that enable only the given content losses."""
    return {"critics.line": line, "critics.word": word, "critics.ctc": ctc}


# Figure 6.
_COMPONENTS = [
    AblationVariant("Base", {"style_heads": False, **_select_losses()}),
    AblationVariant("+ style module", _select_losses(), baseline="Base"),
    AblationVariant("+ D_line", _select_losses(line=True), baseline="+ style module"),
    AblationVariant("+ D_word", _select_losses(line=True, word=True), baseline="+ D_line"),
]
_BOTH = _select_losses(line=True, word=True)
# No variant changes the layers, so all can start from one checkpoint.
_DISCRIMINATORS = [
    AblationVariant("None", _select_losses()),
    AblationVariant("D_line", _select_losses(line=True), baseline="None"),
    AblationVariant("Both", _BOTH, baseline="None"),
    AblationVariant("Both, wrong texts", {**_BOTH, "critics.wrong_text_share": 0.5}, "None"),
    # The positive control: whether any content loss can improve this base in these steps.
    AblationVariant("CTC", _select_losses(ctc=True), baseline="None"),
]
# Spans are straightened, which removes much of what `alignment` measures.
_WHOLE_LINES = {"span_aspect": None}

ABLATION_STUDIES = {
    "components": AblationStudy(_METRICS, _COMPONENTS),
    "discriminators": AblationStudy(_METRICS, _DISCRIMINATORS),
    # Figure 7.
    "style-losses": AblationStudy(
        (*_METRICS, "alignment", "spacing"),
        [
            AblationVariant("Both losses", _WHOLE_LINES),
            AblationVariant("Without L_ver", {"vertical_weight": 0, **_WHOLE_LINES}, "Both losses"),
            AblationVariant(
                "Without L_hor", {"horizontal_weight": 0, **_WHOLE_LINES}, "Both losses"
            ),
        ],
    ),
    "ratio": AblationStudy(
        _METRICS,
        [
            AblationVariant("Ratio 0.25", {"sampling_ratio": 0.25}),
            *(
                AblationVariant(f"Ratio {ratio}", {"sampling_ratio": ratio}, baseline="Ratio 0.25")
                for ratio in (0.5, 0.75, 1)
            ),
        ],
    ),
    "content": AblationStudy(
        _METRICS,
        [
            AblationVariant("None", _select_losses()),
            AblationVariant("D_line", _select_losses(line=True), baseline="None"),
            AblationVariant("D_word", _select_losses(word=True), baseline="None"),
            AblationVariant("Both", _select_losses(line=True, word=True), baseline="None"),
            AblationVariant("CTC", _select_losses(ctc=True), baseline="None"),
        ],
    ),
}
