"""CONSTANT's ablation studies."""

from bench.methods.base import AblationStudy, AblationVariant

# Table 5 of the supplement.
_CODEBOOK_STUDY = AblationStudy(
    ("hwd", "fid"),
    [
        AblationVariant("1024 codes", {"codebook": 1024}),
        *(
            AblationVariant(f"{size} codes", {"codebook": size}, "1024 codes")
            for size in (512, 2048)
        ),
    ],
)
_WITHOUT_SAQ = {"codebook": None, "style_contrast": 0}
_BASE_VARIANT = AblationVariant("Base", {**_WITHOUT_SAQ, "patch_contrast": 0})
# Table 4 of the paper. LPIPS is last, so that the other variants can be trained offline.
_AUXILIARY_LOSS_STUDY = AblationStudy(
    ("hwd", "fid"),
    [
        _BASE_VARIANT,
        *(
            AblationVariant(name, {**_WITHOUT_SAQ, "auxiliary_loss": loss_name}, baseline="Base")
            for name, loss_name in (
                ("+ L_cosine", "cosine"),
                ("+ L_PatchL2", "patch_l2"),
                ("+ L_LatentPCE", "patch_contrast"),
                ("+ LPIPS", "lpips"),
            )
        ),
    ],
)
# Table 5 of the paper.
_CONTRAST_STUDY = AblationStudy(
    ("hwd", "fid"),
    [
        _BASE_VARIANT,
        AblationVariant("SAQ", {"style_contrast": 0, "patch_contrast": 0}, baseline="Base"),
        AblationVariant("+ L_SCE", {"patch_contrast": 0}, baseline="SAQ"),
        AblationVariant("+ L_PCE", {}, baseline="+ L_SCE"),
    ],
)

ABLATION_STUDIES = {
    "auxiliary-losses": _AUXILIARY_LOSS_STUDY,
    "codebook": _CODEBOOK_STUDY,
    "contrasts": _CONTRAST_STUDY,
}
