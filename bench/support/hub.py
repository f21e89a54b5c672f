"""Files from Hugging Face. A valid file in its cache is used without any network request."""

from collections.abc import Callable
from pathlib import Path

from bench.support.errors import format_exception


def fetch_hub_file(
    repository: str, filename: str, is_valid: Callable[[Path], bool], revision: str | None = None
) -> Path:
    """Return the cached file, downloading it if it is missing or invalid. Failure is an OSError."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, filename, revision=revision)
    is_cached = isinstance(cached, str)
    if is_cached and is_valid(Path(str(cached))):
        return Path(str(cached))
    problem = f"the cached file {cached} is corrupt" if is_cached else f"{filename} is not cached"
    if constants.HF_HUB_OFFLINE:
        raise OSError(f"{problem}, and HF_HUB_OFFLINE forbids downloading it")
    try:
        path = hf_hub_download(repository, filename, revision=revision, force_download=is_cached)
    except Exception as error:  # The client's HTTP and Xet backends share no exception class.
        cause = format_exception(error.__cause__ or error)
        raise OSError(f"{problem}, and its download failed: {cause}") from error
    if not is_valid(Path(path)):
        raise OSError(f"the downloaded {filename} is corrupt or fails its checksum")
    return Path(path)
